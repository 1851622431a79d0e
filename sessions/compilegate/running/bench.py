"""One benchmark run, from planned models to gated results."""

from __future__ import annotations

import datetime
import os
import shlex
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from compilegate_runner.protocol import Job, Model, Record, Status

from ..catalog.options import Options
from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..gate.check import check_csv
from ..gate.results import Place, Results
from ..gate.scope import Scope
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import cache_directory, digest, locked, shown
from . import launcher, machine, reuse
from .recorder import Recorder
from .setting import Setting, roster


def baseline_layers(project: Project, overlay: str) -> tuple[Path, ...]:
    return tuple(
        dict.fromkeys([*project.baseline_layers, *([Path(overlay).resolve()] if overlay else [])])
    )


def require_overlay(overlay: str) -> None:
    """A mistyped folder would otherwise read as one with no rows, which nothing can fail."""
    if overlay and not Path(overlay).is_dir():
        raise UsageError(
            f"--baselines {overlay} is not a folder. Correct it, or accept into it first."
        )


def run_bench(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    return gate(project, planned, measure(project, planned, setting, csv, place))


def gate(project: Project, planned: PlannedRun, recorder: Recorder) -> Results:
    verdict = check_csv(
        recorder.csv,
        planned=planned.models or list(recorder.results.records),
        baselines=baseline_layers(project, planned.options.baselines),
        strict=recorder.results.strict,
    )
    recorder.update(findings=verdict.findings)
    return recorder.results


def measure(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Recorder:
    """Run the models and write their results, without judging them against anything."""
    assert planned.selection is not None
    options, settings = planned.options, planned.options.settings()
    environ = launcher.worker_environ(setting.env, settings, planned.run.env)
    blank = blank_results(planned, setting, place, environ)
    notice(f"{place.session or planned.suite.name}, {planned.name}: {shlex.join(blank.command)}")
    models = roster(planned.selection.entries, planned.suite, setting, options)
    recorder = Recorder(csv, blank, verbose=options.printing)
    store = reuse.Store(
        (not setting.strict if options.cache is None else options.cache)
        and not options.warm_start_latency,
        "" if setting.needs.project else setting.env.key,
        settings,
        environ,
        blank.hardware,
        (planned.run.env, models.checkout, options.timeout, options.fresh_process),
    )
    reused = {each.name: record for each in models.models if (record := store.find(each))}
    recorder.add(*models.absent, *reused.values())
    todo = {each.name: each for each in models.models if each.name not in reused}
    if todo:
        job = _job(project, options, setting, list(todo.values()), models.checkout, environ)
        for record in _execute(job, options, setting, environ, recorder):
            recorder.add(record)
            store.keep(todo[record.name], record)
    if options.explain:
        recorder.write_breaks()
    return recorder


def blank_results(
    planned: PlannedRun, setting: Setting, place: Place, environ: Mapping[str, str]
) -> Results:
    selection, settings = planned.selection, planned.options.settings()
    entries = selection.entries if selection else ()
    checkouts = {pin.name: pin.commit for pin in setting.needs.pins.pins.values() if pin.checkout}
    return Results(
        name=planned.name,
        suite=planned.suite.name,
        task=settings.task if planned.run.tool == "bench" else planned.run.tool,
        scope=Scope.of(settings, environ),
        models=tuple(
            Record(each.model.name, Status.UNFINISHED, origin=each.model.origin) for each in entries
        ),
        place=place,
        run_id=uuid.uuid4().hex,
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        command=planned.command,
        env=planned.run.env,
        settings=asdict(settings),
        tag=planned.options.tag,
        whole_suite=bool(selection and selection.whole),
        skipped=selection.skipped if selection else {},
        selectors={each.model.name: each.selector for each in entries if each.selector},
        budgets={each.model.name: budget for each in entries if (budget := _budget(each.model))},
        baselines=shown(Path(planned.options.baselines)) if planned.options.baselines else "",
        pin_set=setting.pin_set,
        pins={
            **setting.env.checks,
            **{name: f"checkout of {each}" for name, each in checkouts.items()},
        },
        commits=setting.env.commits,
        versions={"python": setting.env.python_version, **setting.env.versions, **checkouts},
        hardware=machine.describe(settings.device),
        strict=setting.strict,
    )


def _budget(model: Model) -> dict[str, int]:
    limits = {
        "graph_breaks": model.max_graph_breaks,
        "fallbacks_to_eager": model.max_fallbacks,
        "recompiles": model.max_recompiles,
    }
    return {metric: limit for metric, limit in limits.items() if limit is not None}


def _job(
    project: Project,
    options: Options,
    setting: Setting,
    models: Sequence[Model],
    checkout: str,
    environ: Mapping[str, str],
) -> Job:
    # These go last on the worker's path, so that they can add modules but shadow no pinned one.
    own = [str(project.root), os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    cold = options.ci or options.cold_start_latency
    return Job(
        options.settings(),
        tuple(models),
        scratch="",
        jobs=options.jobs,
        timeout=options.timeout,
        fork=launcher.can_fork() and not options.fresh_process,
        checkout=checkout,
        import_paths=tuple(dict.fromkeys(os.path.abspath(each) for each in own if each)),
        toolchain_cache=str(
            cache_directory("toolchain", setting.env.key or digest(setting.env.python))
        ),
        compile_cache="" if cold else environ.get("TORCHINDUCTOR_CACHE_DIR", ""),
    )


def _execute(
    job: Job, options: Options, setting: Setting, environ: Mapping[str, str], recorder: Recorder
) -> Iterator[Record]:
    device = job.settings.device
    with (
        locked(
            f"device-{device}", f"{device}: timing needs it alone", shared=not job.settings.timed
        ),
        tempfile.TemporaryDirectory(
            dir=cache_directory("scratch"), ignore_cleanup_errors=True
        ) as scratch,
    ):
        job = replace(job, scratch=scratch)
        if options.warm_start_latency:
            job = replace(job, compile_cache=os.path.join(scratch, "shared"))
            notice("a first run fills the compile cache")
            list(_records(job, setting, environ, recorder))
        yield from _records(job, setting, environ, recorder)


def _records(
    job: Job, setting: Setting, environ: Mapping[str, str], recorder: Recorder
) -> Iterator[Record]:
    waiting = {each.name for each in job.models}
    with launcher.launch(setting.env.python, job, environ) as events:
        for event in events:
            record = Record.from_json(event["record"])
            if event["event"] == "ready":
                _heed_preflight(record, job, event["jobs"], recorder)
            else:
                waiting.discard(record.name)
                yield record
    log, cause = (
        str(Path(job.scratch, "runner.log")),
        "the runner itself ended before this model did",
    )
    yield from (Record(name, Status.INFRA_ERROR, cause, log=log) for name in sorted(waiting))


def _heed_preflight(record: Record, job: Job, jobs: int, recorder: Recorder) -> None:
    backend = job.settings.backend
    if record.status is Status.PASS:
        recorder.update(hardware={**recorder.results.hardware, **record.measurements})
        notice(f"{backend} compiles a tiny function on {job.settings.device}; {jobs} at a time")
        return
    log = recorder.csv.parent / recorder.keep_log("preflight", Path(record.log))
    if record.status is not Status.INFRA_ERROR:
        notice(f"{backend} {record.status} on a tiny function ({record.cause}); the models go on")
        return
    cause = (
        f"{backend} cannot compile a tiny function: {record.cause.removeprefix('UnknownName: ')}"
    )
    names = {each.name for each in job.models}
    recorder.update(
        models=tuple(
            replace(each, status=Status.INFRA_ERROR, cause=cause) if each.name in names else each
            for each in recorder.results.models
        )
    )
    raise UsageError(
        f"{cause}\nNo model was run. `compilegate doctor` checks the tools; the log is {log}"
    )
