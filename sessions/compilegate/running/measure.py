"""Running a run's models and recording what they did. Nothing is gated here."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from compilegate_runner.protocol import MISSING_PACKAGE, Job, Model, checkout_models
from compilegate_runner.records import Cause, Record, Status
from compilegate_runner.triage import findings

from ..catalog.plan import PlannedRun
from ..catalog.suites import Entry
from ..envs import extras, git
from ..options.derived import keeps_kernels
from ..options.table import Options
from ..support.cache import locked, scratch_folder, trimmed_store
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, NetworkError, ToolError, UsageError, unknown
from ..support.files import file_name, write_text
from ..support.progress import live
from . import launcher
from .execution import Execution
from .folders import TRACES
from .machine import toolchain_cache
from .recorder import Recorder
from .reuse import PassCache
from .subjects import Subjects
from .workspace import Workspace


def measure(run: Execution) -> Recorder:
    planned, options = run.planned, run.options
    notice(
        f"{run.place.session or planned.suite.name}, {planned.name}: {shlex.join(planned.command)}"
    )
    if planned.recording and planned.selection:
        entries, training = planned.selection.entries, run.settings.training
        subjects = Subjects(entries, planned.recording.folder, training=training)
        recorder = run.recorder()
        list(recorder.add_each(subjects.merged(lambda calls: _execute(run, calls, "", recorder))))
    else:
        recorder = _measure_models(run)
    if options.explain:
        recorder.write_breaks()
    return recorder


def _measure_models(run: Execution) -> Recorder:
    models, absent, checkout = _runnable(run.planned, run.workspace)
    recorder = run.recorder()
    passes = PassCache(run, recorder.results.hardware, checkout)
    reused = {model.name: record for model in models if (record := passes.find(model))}
    recorder.add(*absent, *reused.values())
    if todo := {model.name: model for model in models if model.name not in reused}:
        for record in recorder.add_each(_execute(run, list(todo.values()), checkout, recorder)):
            passes.note(todo[record.name], record)
    return recorder


def _as_the_cold_run(cold: Record) -> Record:
    return replace(cold, notes=(*cold.notes, "this was the run that filled the compile cache"))


def after_a_cold_run(cold: Record, warm: Record) -> Record:
    """A warm run says something only if the cold one was sound, and its cache was used."""
    if cold.status is not Status.PASS:
        return _as_the_cold_run(cold)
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
        scratch_folder() as scratch,
        ExitStack() as cleanup,
    ):
        job = _job(run, [_traced(run, model, recorder) for model in models], checkout, scratch)
        if keeps_kernels(run.options):
            store = run.request.kernel_store or str(trimmed_store()[0].folder)
            job = replace(job, kernel_store=store)
        if job.triage:
            cleanup.callback(_redact_files, Path(job.triage), run.redact)
        if not run.options.warm_start_latency:
            yield from _records(run, job, recorder)
            trimmed_store()
            return
        notice("a first run fills the compile cache")
        job = replace(job, compile_cache=os.path.join(scratch, "shared"))
        cold = {record.name: record for record in _records(run, job, recorder)}
        yield from (_as_the_cold_run(first) for first in cold.values() if first.causes)
        sound = tuple(model for model in models if not cold[model.name].causes)
        if sound:
            for warm in _records(run, replace(job, models=sound), recorder):
                yield after_a_cold_run(cold[warm.name], warm)


def _redact_files(folder: Path, redact: Callable[[str], str]) -> None:
    """Those that the runner's triage writes itself."""
    named = (folder / name for name in (findings.FINDINGS, findings.SCRIPT, findings.CODE))
    for path in filter(Path.is_file, [*named, *folder.glob("trace/**/*")]):
        text = path.read_text("utf-8", errors="replace")
        if (clean := redact(text)) != text:
            write_text(path, clean)


def _job(run: Execution, models: Sequence[Model], checkout: str, scratch: str) -> Job:
    options, env, seconds = run.options, run.workspace.env, run.request.triage_seconds
    # These go last on the worker's path, so that they can add modules but shadow no pinned one.
    own = [str(run.project.root), str(run.project.root / "src"), os.getcwd()]
    own += os.environ.get("PYTHONPATH", "").split(os.pathsep)
    cold = options.ci or options.cold_start_latency
    return Job(
        run.settings,
        tuple(replace(model, stops_early=bool(seconds)) for model in models),
        scratch,
        jobs=options.jobs,
        timeout=options.timeout,
        fork=launcher.can_fork() and not options.fresh_process,
        checkout=checkout,
        import_paths=tuple(dict.fromkeys(os.path.abspath(path) for path in own if path)),
        toolchain_cache=str(toolchain_cache(env, run.environ)),
        compile_cache="" if cold else run.environ.get("TORCHINDUCTOR_CACHE_DIR", ""),
        triage=str(run.csv.absolute().parent) if seconds else "",
        triage_seconds=seconds,
        time_limit=options.time_limit,
    )


def _traced(run: Execution, model: Model, recorder: Recorder) -> Model:
    if not run.options.export_profiler_trace:
        return model
    name = file_name(f"{run.options.profiler_trace_name or run.planned.name}_{model.name}")
    path = run.csv.absolute().parent / recorder.claim(f"{TRACES}/{name}.json")
    path.parent.mkdir(exist_ok=True)
    return replace(model, profiler_trace=str(path))


def _records(run: Execution, job: Job, recorder: Recorder) -> Iterator[Record]:
    waiting = {model.name for model in job.models}
    progress = launcher.Progress(job)
    with (
        launcher.launch(run.workspace.env.python, job, run.environ) as events,
        live(progress.__str__),
    ):
        for event in events:
            match event:
                case {"event": "started", "model": int(index)}:
                    progress.started(job.models[index].name)
                case {"event": "progress", "text": text}:
                    notice(one_line(run.redact(text)))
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
        hardware = {**recorder.results.hardware, **record.measurements}
        recorder.update(hardware=hardware, core_operators=tuple(record.effects["core_operators"]))
        notice(f"running with {backend} on {job.settings.device}, {jobs} at a time")
        return
    record = recorder.kept(record)
    if record.status is not Status.INFRA_ERROR:
        notice(f"{backend} {record.status} on a tiny function ({record.cause}); the models go on")
        return
    lacks_a_package = record.causes[0].kind == MISSING_PACKAGE
    cause = f"{backend} cannot compile a tiny function: {record.cause}"
    cause = record.cause if lacks_a_package else cause
    names = {model.name for model in job.models}
    recorder.update(
        models=tuple(
            model.failing(Status.INFRA_ERROR, cause) if model.name in names else model
            for model in recorder.results.models
        )
    )
    if lacks_a_package:
        raise UsageError(f"{cause}. No model was checked.")
    log = f"; the log is {recorder.csv.parent / record.log}" if record.log else "."
    kind = UsageError if record.causes[0].exception == "UnknownName" else ToolError
    raise kind(f"{cause}\nNo model was checked. `compilegate doctor` checks the tools{log}")


def _runnable(planned: PlannedRun, workspace: Workspace) -> tuple[list[Model], list[Record], str]:
    """The models that can run here, a finished record for each that cannot, and the checkout."""
    assert planned.selection is not None
    entries, suite, options = planned.selection.entries, planned.suite, planned.options
    needs_checkout = any(entry.model.source == "checkout" for entry in entries)
    checkout, why_not = _checkout(workspace, options) if needs_checkout else (None, "")
    folders = checkout_models(checkout) if checkout else {}
    models, absent = [], []
    for entry in entries:
        model = entry.model
        if model.source == "checkout" and model.target not in folders:
            if checkout or not entry.listed:
                where = f"suite {suite.name}" + ("" if checkout else f" ({why_not})")
                raise unknown(
                    "model",
                    model.name,
                    [*suite.entries, *folders] if not entry.listed else folders,
                    where,
                )
            absent.append(
                Record(model.name, Status.NOT_RUN, (Cause(why_not),), origin=model.origin)
            )
            continue
        try:
            models.append(_with_extras(entry, folders, workspace))
        except CompilegateError as error:
            cause = Cause(f"its requirements do not install: {one_line(str(error))[:600]}")
            absent.append(Record(model.name, Status.INFRA_ERROR, (cause,), origin=model.origin))
    return models, absent, str(checkout or "")


def _checkout(workspace: Workspace, options: Options) -> tuple[Path | None, str]:
    if options.no_checkout:
        return None, "--no-checkout leaves TorchBench's own models out"
    try:
        return git.checkout(workspace.needs.pins["torchbench"]), ""
    except NetworkError as error:
        if workspace.strict:
            raise NetworkError(
                f"{error}\nPass --no-checkout to choose a partial run of the other models."
            ) from None
        notice(f"{error}; the models that only TorchBench has are not run")
        return None, "TorchBench's repository cannot be reached"


def _with_extras(entry: Entry, folders: Mapping[str, Path], workspace: Workspace) -> Model:
    """A row's requirements are locked. A model without a row brings its own, resolved afresh."""
    model = entry.model
    requirements = entry.requirements if entry.listed else extras.declared_in(folders[model.target])
    if not requirements or not workspace.env.key:
        return model
    folder = extras.install_extras(
        model.name,
        requirements,
        workspace.needs,
        workspace.env,
        strict=workspace.strict,
        committed=entry.listed,
    )
    return replace(model, extra_packages=str(folder))
