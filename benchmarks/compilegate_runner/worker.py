"""The life of one worker process: load a model, do the task, write the record."""

from __future__ import annotations

import faulthandler
import os
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from . import compiling, devices, evidence
from .failures import cause_of, failing_as, shortened
from .judging.trial import Trial
from .kernels.keeping import joint_builds_used, keep_kernels, tally
from .kernels.threads import use_more_threads
from .models.loading import load
from .operators import Operators
from .processes import resources
from .processes.assignment import Assignment
from .processes.endings import JOINT
from .processes.notes import Note
from .processes.pool import DUMP_STACK
from .protocol import RECORDED, SAMPLED, Job, Model, Settings
from .records import ModelFailure, Record, Status, all_operators
from .references import resolve
from .tasks import accuracy, compile_cost, helping, preflight, recorded, samples

_MOST_THREADS = 8  # of one model, on cores that have fallen idle


def settle(job: Job, assignment: Assignment) -> None:
    """Make a new process ready to compile, with a cache of its own."""
    faulthandler.enable()
    faulthandler.register(DUMP_STACK, chain=True)
    sys.path.extend(job.import_paths)
    assignment.use_own_cache()
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        torch._inductor.config.compile_threads = assignment.compile_threads
        settings = job.settings
        if settings.device != "cpu" and settings.task == "accuracy" and not settings.counts_cost:
            use_more_threads(min(resources.cores() // 2, _MOST_THREADS), assignment.idle_cores)
    keep_kernels(job.kernel_store, job.scratch, job.settings.device, together=assignment.together)
    # Early, because importing a vendor's backend may be what registers its device.
    compiling.find_backend(job.settings.backend)
    devices.select(job.settings.device, assignment.device)


def work(job: Job, assignment: Assignment) -> None:
    model = None if assignment.model is None else job.models[assignment.model]
    try:
        with failing_as(Status.INFRA_ERROR):
            settle(job, assignment)
            configure(job.settings)
        if model and job.triage:
            evidence.trace_into(Path(job.triage, "trace"))
        record = (
            preflight.run(job, compiles=assignment.compiles)
            if model is None
            else _run(job, model, assignment)
        )
    except ModelFailure as failure:
        record = failure.record(model.name if model else "preflight")
    except SystemExit as exit_:
        message = "" if isinstance(exit_.code, int | None) else f": {exit_.code}"
        traceback.print_exception(exit_)
        cause = f"exited with status {1 if message else exit_.code or 0} before it had a result"
        record = Record(model.name if model else "preflight", Status.UNFINISHED)
        record = record.failing(Status.CRASHED, shortened(f"{cause}{message}", 400), "process")
    Note(record).write(Path(assignment.result))


def configure(settings: Settings) -> None:
    # Even to the same number: after a fork this rebuilds a pool that autograd's threads race for.
    torch.set_num_threads(settings.threads or torch.get_num_threads())
    compiling.configure(settings)


def load_trial(job: Job, model: Model) -> Trial:
    settings = replace(job.settings, dtype=model.dtype or job.settings.dtype)
    sys.path.extend(filter(None, [model.extra_packages]))
    with failing_as(Status.EAGER_FAIL_TO_RUN):
        try:
            subject, settings = load(model, settings, job)
        except NotImplementedError as error:
            raise ModelFailure(Status.MODEL_FAIL_TO_LOAD, cause_of(error)) from error
        configure(settings)  # loading a TorchBench model flips some of the switches
        for key, value in model.dynamo_config.items():
            setattr(torch._dynamo.config, key, value)
        # Other values or one more row may be no valid input of an op, and some ops do not check.
        is_an_op = model.source in ("op", "fused")
        model = replace(model, fixed_batch=model.fixed_batch or is_an_op)
        trial = Trial(subject, model, settings, varies=not is_an_op)
        return recorded.fitted(trial) if model.source == RECORDED else trial


def _run(job: Job, model: Model, assignment: Assignment) -> Record:
    started, result = time.perf_counter(), Path(assignment.result)
    operators = Operators(all_in_eager=job.settings.backend == "eager")
    checks_accuracy = job.settings.task == "accuracy"
    has_samples = model.source in SAMPLED and checks_accuracy and not model.samples
    trial = load_trial(job, model)
    loading, settings = time.perf_counter() - started, trial.settings
    backend = compiling.find_backend(settings.backend)
    compiler = compiling.Compiler(backend, operators=operators if checks_accuracy else None)
    measured = recorded.described(trial) if model.source == RECORDED else {}
    earlier = note.record if (note := Note.read(result)) else None

    def finished(record: Record) -> Record:
        effects = {**record.effects, **all_operators(record.effects, operators.described())}
        if job.kernel_store:
            effects.update({**tally().counts(), JOINT: joint_builds_used()})
        return replace(
            record,
            batch_size=trial.subject.batch_size,
            timings={"load": loading, **record.timings},
            effects=effects,
            measurements={**record.measurements, **measured},
        )

    def progress(note: Note) -> None:
        replace(note, record=finished(note.record)).write(result)

    try:
        if assignment.helps:
            return finished(helping.run(trial, compiler, progress, assignment.shared))
        if not checks_accuracy:
            own = f"{__package__}.tasks.{settings.task}:run"
            return finished(
                resolve(settings.task if ":" in settings.task else own)(trial, compiler)
            )
        record = earlier or Record(model.name, Status.PASS)
        # An op's example would be one more compile, which only its probes need.
        if not has_samples or model.source == "sample" or model.probes:
            record = accuracy.run(trial, compiler, progress, earlier, assignment.shared)
        if has_samples:
            plain = replace(job.settings, dtype=model.dtype or job.settings.dtype)
            record = samples.run(model, plain, record, compiler, progress)
        record = finished(record)  # first, so that the kernels are counted only once
        if settings.counts_cost:
            return compile_cost.added_to(record, trial, replace(compiler, operators=None))
        return record
    except ModelFailure as failure:
        return finished(failure.record(model.name))
