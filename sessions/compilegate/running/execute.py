"""The one way to run models: claim a folder, plan, adapt, prepare, measure and gate."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from compilegate_runner.records import Status, Trait

from ..catalog.pin_sets import pin_sets
from ..catalog.plan import Plan, PlannedRun, make_plan, with_dashboard_tag, with_models
from ..catalog.project import Project
from ..catalog.recordings import read_recording, require_calls
from ..catalog.selection import EmptySelection, partition
from ..options.derived import scope_words
from ..options.table import Options, Role
from ..reports.report import Report
from ..reports.text import as_terminal
from ..store.accept import accept
from ..store.expectations import Names, gated, layers_of, require_folders
from ..store.results import Place, Results, write_results
from ..support.console import notice, one_line, say
from ..support.errors import CompilegateError, ToolError, UsageError
from ..support.files import file_name, shown
from . import machine
from .execution import Execution, Request
from .folders import claimed, discard, folder_for
from .measure import measure
from .targets import gates_for, measure_against_targets
from .tests import run_own_tests, run_tests
from .tools import run_cachebench, run_distributed
from .variables import withheld
from .workspace import Workspace, make_pin_sets, prepare

_TOOLS = MappingProxyType(
    {
        "bench": measure,
        "cachebench": run_cachebench,
        "tests": run_tests,
        "pytest": run_own_tests,
        "distributed": run_distributed,
    }
)


class Executed(NamedTuple):
    """``results`` are by the path of their CSV. ``lost`` are the pin sets that could not run."""

    results: dict[Path, Results]
    lost: list[str]


def execute(request: Request) -> Executed:
    project, config, user = request.project, request.config, request.user
    if request.needs_baselines and not user.accepting:
        require_folders([project.baselines, user.baselines or config.options.baselines], project)
    session = config.session(request.shard)
    folder = request.folder or folder_for(project, config, request.shard, user)
    with claimed(folder, session) if config.name else claimed(folder, "", _plan(request, user)):
        sets = users_by_pin_set(request)
        if "" in sets:
            return Executed(dict(_runs(request, user, folder)), [])
        executed = Executed({}, [])
        for pins, its_user in sets.items():
            try:
                executed.results.update(_runs(request, its_user, folder / file_name(pins)))
            except EmptySelection:
                raise
            except CompilegateError as error:
                notice(f"error with {pins}: {error}")
                executed.lost.append(pins)
        return executed


def install(request: Request) -> None:
    for user in users_by_pin_set(request).values():
        for planned in _plan(request, user).runs:
            with prepare(request.project, planned.suite, planned.options, planned.requirements):
                pass


def users_by_pin_set(request: Request) -> dict[str, Options]:
    """The user's options for each of the config's pin sets, or else for ``""``."""
    project, user = request.project, request.user
    if not user.is_strict:
        make_pin_sets(project, request.config)
    chosen = () if user.chose("pins", "python") else pin_sets(project, request.config)
    return {pins: user | Options(pins=shown(project.root / pins)) for pins in chosen} or {"": user}


def conclude(request: Request, executed: Executed) -> int:
    """Print the verdict, and give the exit status."""
    report = report_of(request, executed)
    say(as_terminal(report))
    return report.exit_code


def report_of(request: Request, executed: Executed) -> Report:
    """The results are first accepted, if that was asked for."""
    project, user, results = request.project, request.user, dict(executed.results)
    accuracy = {csv: run for csv, run in results.items() if run.task == "accuracy"}
    if user.accepting and accuracy:
        runs = list(accuracy.values())
        say(accept(runs, layers_of(project, runs[0]), allow_failures=user.accept_failures).report())
        results.update({csv: _gate(project, csv, run) for csv, run in accuracy.items()})
    report = Report.of(results)
    overrides = dict.fromkeys(flag for run in report.runs for flag in run.place.overrides)
    remark = f"not the whole config: {', '.join(overrides)}" if overrides else ""
    notes = list(report.notes)
    if results:
        folder = os.path.commonpath([csv.absolute().parent for csv in results])
        notes.append(f"Results are in {shown(Path(folder))}")
    missing = [f"{request.config.session(request.shard)} with {pins}" for pins in executed.lost]
    return replace(report, missing=missing, notes=notes, remark="; ".join(report.gaps) or remark)


def _plan(request: Request, user: Options) -> Plan:
    return make_plan(request.project, request.config, request.shard, user)


def _runs(request: Request, user: Options, folder: Path) -> Iterator[tuple[Path, Results]]:
    with ExitStack() as stack:
        workspaces: dict[str, Workspace] = {}

        def workspace(planned: PlannedRun) -> Workspace:
            if planned.suite.name not in workspaces:
                ready = prepare(
                    request.project, planned.suite, planned.options, planned.requirements
                )
                workspaces[planned.suite.name] = stack.enter_context(ready)
            return workspaces[planned.suite.name]

        plan, adapted = _plan(request, user), ""
        first, device = plan.runs[0], plan.runs[0].options.device
        _heed_notices(plan)
        # Where it could not adapt anyway, the runner's own look at the device will do.
        firm = user.chose("device") or first.options.is_strict
        if plan.config.kind == "bench" and not user.chose("device"):
            on_cuda = machine.has("cuda", workspace(first).env)
            user = Options(device="cuda" if on_cuda else "cpu") | user
        elif not machine.may_have(device) or not (
            firm or machine.has(device, workspace(first).env)
        ):
            adapted = _adapt_to_cpu(plan, may_adapt=request.may_adapt and not firm)
            user |= Options(device="cpu")
        plan = _plan(request, user)
        for planned in plan.runs:
            discard(folder / planned.csv_name)
        waiting = list(plan.runs)
        while waiting:
            planned = waiting.pop(0)
            csv, place = folder / planned.csv_name, _place(request, plan, planned, user, adapted)
            replayed = _replayed(plan, planned, user)
            run = Execution(request, planned, workspace(planned), csv, place, replayed)
            results = _carry_out(run)
            if planned.recording and not planned.selection:  # only now are the models known
                waiting = _with_recorded(waiting, user)
                plan = replace(plan, runs=(planned, *waiting))
                place = replace(place, runs=tuple(one.name for one in plan.runs))
                results = replace(results, place=place)
            yield csv, _gate(request.project, csv, results)


def _with_recorded(runs: Sequence[PlannedRun], user: Options) -> list[PlannedRun]:
    """A mode, or a shard, may have no call to check."""
    planned = []
    for run in runs:
        require_calls(read_recording(Path(run.options.recording)))
        with suppress(EmptySelection):
            planned.append(with_models(run, user))
    if not planned and runs[0].options.total_partitions == 1:
        with_models(runs[0], user)
    return planned


def _heed_notices(plan: Plan) -> None:
    first = plan.runs[0]
    for text in plan.notices:
        notice(text)
    for problem in first.unmatched:
        if first.options.is_strict:
            raise UsageError(f"{problem} Correct that row, or pass --no-strict.")
        notice(f"{problem} That batch size is not used.")


def _adapt_to_cpu(plan: Plan, *, may_adapt: bool) -> str:
    device = plan.runs[0].options.device
    missing = f"{plan.config.name or 'this run'} needs a {device} device, and this machine has none"
    if not may_adapt or plan.config.kind != "accuracy":
        raise ToolError(f"{missing}. Pass --device cpu to run on the CPU on purpose.")
    adapted = "on the CPU in float32, against CPU baselines"
    if len({run.options.mode for run in plan.runs}) > 1:
        adapted += ", without training"
    notice(f"{missing}: it runs {adapted}")
    return f"no {device} device: ran {adapted}"


def _replayed(plan: Plan, planned: PlannedRun, user: Options) -> Options:
    options = with_dashboard_tag(plan.config, user).having(Role.REPLAYED)
    if plan.config.kind == "accuracy":
        return options | Options(mode=planned.options.mode)
    return options if plan.config.kind == "bench" else options | Options(run=(planned.name,))


def _place(request: Request, plan: Plan, planned: PlannedRun, user: Options, adapted: str) -> Place:
    project, config, options = request.project, plan.config, planned.options
    pins, runs = project.relative(options.pins), tuple(run.name for run in plan.runs)
    if config.kind == "bench":
        return Place("", *partition(user), runs, pins, study=request.study)
    # With another shard count this shard may be no session, but any can replay.
    listed = project.configs.get(config.name)
    sets, declared = pin_sets(project, config), planned.run.env
    ambient = {*scope_words(options, {**os.environ, **declared})} - {
        *scope_words(options, declared)
    }
    return Place(
        config.name,
        request.shard,
        config.shards,
        runs,
        pins,
        config.session(min(request.shard, listed.shards)) if listed else "",
        adapted,
        narrowed=user.narrowed,
        variant=planned.run.variant,
        pin_sets=sets if pins in sets else (),
        study=request.study,
        overrides=(
            *plan.overrides,
            *(f"{word} (from the environment)" for word in sorted(ambient)),
        ),
    )


def _carry_out(run: Execution) -> Results:
    planned, own = run.planned, run.planned.run
    try:
        gates = gates_for(run)
        recorder = measure_against_targets(run, gates) if gates else _TOOLS[own.tool](run)
    except CompilegateError as error:
        if own.tool == "bench" and not own.variant:
            raise
        # One variant or tool that cannot run here fails by name, and the others go on.
        recorder, cause = (
            run.recorder(planned.models or own.models or [own.name]),
            one_line(str(error)),
        )
        recorder.add(
            *(model.failing(Status.INFRA_ERROR, cause) for model in recorder.results.models)
        )
        return recorder.results
    # A model that ran to its end had the variables that it needs.
    statuses = {model.status for model in recorder.results.models}
    statuses -= {Status.NOT_RUN, Status.NOT_CHECKED, Status.NOT_APPLICABLE}
    failed = not all(status.has(Trait.COUNTED) for status in statuses)
    if failed and (names := withheld(run.workspace.env, planned)):
        notice(f"models did not see {', '.join(names)}; pass_env or --pass-env lets one through")
    return recorder.results


def _gate(project: Project, csv: Path, results: Results) -> Results:
    results = gated(results, layers_of(project, results), Names.of(project))
    write_results(csv, results, Report.of({csv: results}).word)
    return results
