"""Running a run's models and recording what they did. Nothing is gated here."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compilegate_runner.protocol import Job, Model
from compilegate_runner.records import Record, Status

from ..support.cache import cache_directory, locked
from ..support.console import notice, one_line
from ..support.errors import UsageError
from ..support.files import file_name
from ..support.progress import live
from . import launcher
from .execution import Execution
from .kernels import keeps_kernels, toolchain_cache, trimmed_store
from .progress import Progress
from .recorder import Recorder
from .reuse import Passes
from .roster import roster
from .variables import withheld


def measure(run: Execution) -> Recorder:
    planned, options = run.planned, run.options
    variables = run.environ  # before any file is written: this machine may not do
    notice(
        f"{run.place.session or planned.suite.name}, {planned.name}: {shlex.join(planned.command)}"
    )
    if secrets := withheld(run.workspace.env, options, planned.run.env):
        notice(f"models do not see {', '.join(secrets)}; pass_env or --pass-env lets one through")
    models = roster(planned, run.workspace)
    recorder = run.recorder()
    passes = Passes(run, variables, recorder.results.hardware, models.checkout)
    reused = {model.name: record for model in models.models if (record := passes.find(model))}
    recorder.add(*models.absent, *reused.values())
    todo = {model.name: model for model in models.models if model.name not in reused}
    for record in _execute(run, list(todo.values()), models.checkout, recorder) if todo else ():
        recorder.add(record)
        passes.keep(todo[record.name], recorder.results.records[record.name])
    if options.explain:
        recorder.write_breaks()
    return recorder


def after_a_cold_run(cold: Record, warm: Record) -> Record:
    """A warm run says something only if the cold one was sound, and its cache was used."""
    if cold.status is not Status.PASS:
        return replace(cold, notes=(*cold.notes, "this was the run that filled the compile cache"))
    if warm.status is Status.PASS and not warm.effects.get("graph_cache_hits"):
        cause = "the warm run took no graph from Inductor's cache, so it measured a cold compile"
        return warm.failing(Status.NO_SIGNAL, cause)
    return warm


def _execute(
    run: Execution, models: Sequence[Model], checkout: str, recorder: Recorder
) -> Iterator[Record]:
    device, timed = run.options.device, run.settings.timed
    with (
        locked(f"device-{device}", f"{device}: timing needs it alone", shared=not timed),
        tempfile.TemporaryDirectory(
            dir=cache_directory("scratch"), ignore_cleanup_errors=True
        ) as scratch,
    ):
        job = _job(run, models, checkout, scratch)
        if keeps_kernels(run.options):
            store = run.options.kernel_store or str(trimmed_store()[0].folder)
            job = replace(job, kernel_store=store)
        if not run.options.warm_start_latency:
            yield from _records(run, job, recorder)
            trimmed_store()
            return
        notice("a first run fills the compile cache")
        job = replace(job, compile_cache=os.path.join(scratch, "shared"))
        cold = {record.name: record for record in _records(run, job, recorder)}
        yield from (after_a_cold_run(each, each) for each in cold.values() if each.causes)
        sound = tuple(model for model in models if not cold[model.name].causes)
        for warm in _records(run, replace(job, models=sound), recorder) if sound else ():
            yield after_a_cold_run(cold[warm.name], warm)


def _job(run: Execution, models: Sequence[Model], checkout: str, scratch: str) -> Job:
    options, env = run.options, run.workspace.env
    # These go last on the worker's path, so that they can add modules but shadow no pinned one.
    own = [str(run.project.root), str(run.project.root / "src"), os.getcwd()]
    own += os.environ.get("PYTHONPATH", "").split(os.pathsep)
    cold = options.ci or options.cold_start_latency
    return Job(
        run.settings,
        tuple(
            replace(
                model,
                stops_early=bool(options.shrink_seconds),
                profiler_trace=_trace_file(run, model) if options.export_profiler_trace else "",
            )
            for model in models
        ),
        scratch,
        jobs=options.jobs,
        timeout=options.timeout,
        fork=launcher.can_fork() and not options.fresh_process,
        checkout=checkout,
        import_paths=tuple(dict.fromkeys(os.path.abspath(path) for path in own if path)),
        toolchain_cache=str(toolchain_cache(env, run.environ)),
        compile_cache="" if cold else run.environ.get("TORCHINDUCTOR_CACHE_DIR", ""),
        triage=str(run.csv.absolute().parent) if options.shrink_seconds else "",
        triage_seconds=options.shrink_seconds,
    )


def _trace_file(run: Execution, model: Model) -> str:
    folder = run.csv.absolute().with_name("profiler_traces")
    folder.mkdir(exist_ok=True)
    name = f"{run.options.profiler_trace_name or run.planned.name}_{model.name}"
    return str(folder / f"{file_name(name)}.json")


def _records(run: Execution, job: Job, recorder: Recorder) -> Iterator[Record]:
    waiting = {model.name for model in job.models}
    progress = Progress(job)
    with (
        launcher.launch(run.workspace.env.python, job, run.environ) as events,
        live(progress.__str__),
    ):
        for event in events:
            match event:
                case {"event": "started", "model": int(index)}:
                    progress.started(job.models[index].name)
                case {"event": "progress", "text": text}:
                    notice(one_line(text))
                case {"event": "ready", "record": preflight, "jobs": jobs}:
                    _heed_preflight(Record.from_json(preflight), job, jobs, recorder)
                case {"event": "finished", "record": finished}:
                    record = Record.from_json(finished)
                    waiting.discard(record.name)
                    progress.finished(record.name)
                    yield record
    for name in sorted(waiting):
        lost = Record(name, Status.UNFINISHED, log=str(Path(job.scratch, "runner.log")))
        yield lost.failing(Status.INFRA_ERROR, "the runner itself ended before this model did")


def _heed_preflight(record: Record, job: Job, jobs: int, recorder: Recorder) -> None:
    backend = job.settings.backend
    if record.status is Status.PASS:
        recorder.update(hardware={**recorder.results.hardware, **record.measurements})
        notice(f"running with {backend} on {job.settings.device}, {jobs} at a time")
        return
    record = recorder.kept(record)
    if record.status is not Status.INFRA_ERROR:
        notice(f"{backend} {record.status} on a tiny function ({record.cause}); the models go on")
        return
    cause = (
        f"{backend} cannot compile a tiny function: {record.cause.removeprefix('UnknownName: ')}"
    )
    names = {model.name for model in job.models}
    recorder.update(
        models=tuple(
            each.failing(Status.INFRA_ERROR, cause) if each.name in names else each
            for each in recorder.results.models
        )
    )
    log = f"; the log is {recorder.csv.parent / record.log}" if record.log else "."
    raise UsageError(f"{cause}\nNo model was checked. `compilegate doctor` checks the tools{log}")
