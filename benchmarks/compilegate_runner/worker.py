"""The life of one worker process: load a model, do the task, write the record."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import sys
import time
import traceback
from dataclasses import asdict, replace
from pathlib import Path

import torch

from . import compiling, devices
from .failures import cause_of, failing_as
from .judging.trial import Trial
from .models.loading import load
from .processes.pool import DUMP_STACK, Assignment
from .protocol import Job, Model
from .records import ModelFailure, Record, Status
from .tasks import preflight


def work(job: Job, assignment: Assignment) -> None:
    faulthandler.enable()
    faulthandler.register(DUMP_STACK, chain=True)
    sys.path.extend(job.import_paths)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = assignment.cache
    os.environ["TRITON_CACHE_DIR"] = os.path.join(assignment.cache, "triton")
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        torch._inductor.config.compile_threads = assignment.compile_threads
    model = None if assignment.model is None else job.models[assignment.model]
    try:
        with failing_as(Status.INFRA_ERROR):
            # First, because importing a vendor's backend may be what registers its device.
            compiling.find_backend(job.settings.backend)
            devices.select(job.settings.device, assignment.device)
            compiling.configure(job.settings)
        record = preflight.run(job.settings) if model is None else _run(job, model)
    except ModelFailure as failure:
        record = failure.record(model.name if model else "preflight")
    except SystemExit as exit_:
        message = "" if isinstance(exit_.code, int | None) else f": {exit_.code}"
        traceback.print_exception(exit_)
        cause = f"exited with status {1 if message else exit_.code or 0} before it had a result"
        record = Record(model.name if model else "preflight", Status.UNFINISHED)
        record = record.failing(Status.CRASHED, f"{cause}{message}"[:400], "process")
    unfinished = Path(assignment.result + ".part")
    unfinished.write_text(json.dumps(asdict(record)))
    unfinished.replace(assignment.result)


def _run(job: Job, model: Model) -> Record:
    settings = job.settings
    sys.path.extend(filter(None, [model.extra_packages]))
    if model.dtype:
        settings = replace(settings, dtype=model.dtype)
    started = time.perf_counter()
    with failing_as(Status.EAGER_FAIL_TO_RUN):
        try:
            subject, settings = load(model, settings, job)
        except NotImplementedError as error:
            raise ModelFailure(Status.MODEL_FAIL_TO_LOAD, cause_of(error)) from error
        compiling.configure(settings)  # loading a TorchBench model flips some of the switches
        for key, value in model.dynamo_config.items():
            setattr(torch._dynamo.config, key, value)
        trial = Trial(subject, model, settings)
    loading = time.perf_counter() - started
    try:
        record: Record = importlib.import_module(f"{__package__}.tasks.{settings.task}").run(trial)
    except ModelFailure as failure:
        record = failure.record(model.name)
    return replace(
        record, batch_size=subject.batch_size, timings={"load": loading, **record.timings}
    )
