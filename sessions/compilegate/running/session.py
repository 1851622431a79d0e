"""A session: plan, adapt to this machine or refuse to, run and gate."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import Record, Status

from ..catalog.configs import Config
from ..catalog.flags import is_narrowed, replayable, spell
from ..catalog.plan import Plan, PlannedRun, make_plan
from ..catalog.project import Project
from ..gate.results import Place, Results
from ..support.console import notice, one_line
from ..support.errors import UsageError
from ..support.files import digest, file_name, locked, shown
from . import machine
from .bench import blank_results, gate, run_bench
from .cachebench import run_cachebench
from .distributed import run_distributed
from .folders import clear_session, require_baselines, results_folder
from .recorder import Recorder, discard
from .setting import Setting, prepare
from .targets import run_against_targets
from .unit_tests import run_tests


def run_session(
    project: Project,
    config: Config,
    shard: int,
    given: Mapping[str, Any],
    folder: Path | None = None,
) -> dict[Path, Results]:
    """``folder`` takes the results as it is. By default, each session has its own."""
    if "output" in given:
        raise UsageError(
            "a session names its own files. Use --output-directory instead of --output."
        )
    require_baselines(given, config.baselines)
    if folder is None:
        parent = results_folder(project, given)
        if is_narrowed(given) and "output_directory" not in given:
            parent = parent.with_name("selected")  # a replay must not replace the shard's results
        folder = parent / config.session(shard)
    clear_session(folder, config.session(shard))
    if "pins" in given or "python" in given or not config.pin_sets:
        return _run_once(project, config, shard, given, folder)
    results = {}
    for pins in config.pin_sets:
        chosen = {**given, "pins": shown(project.root / pins)}
        results.update(_run_once(project, config, shard, chosen, folder / file_name(pins)))
    return results


def install(project: Project, config: Config, shard: int, given: Mapping[str, Any]) -> None:
    for pins in (
        [given["pins"]]
        if "pins" in given
        else [str(project.root / each) for each in config.pin_sets] or [""]
    ):
        for planned in make_plan(project, config, shard, given).runs:
            with prepare(project, planned.suite, replace(planned.options, pins=pins)):
                pass


def _run_once(
    project: Project, config: Config, shard: int, given: Mapping[str, Any], folder: Path
) -> dict[Path, Results]:
    plan = make_plan(project, config, shard, given)
    with ExitStack() as stack:
        settings: dict[str, Setting] = {}

        def setting_for(planned: PlannedRun) -> Setting:
            if planned.suite.name not in settings:
                ready = prepare(project, planned.suite, planned.options)
                settings[planned.suite.name] = stack.enter_context(ready)
            return settings[planned.suite.name]

        stack.enter_context(locked(f"out-{digest(folder.resolve())}", f"another run in {folder}"))
        first, adapted = plan.runs[0], ""
        device = first.options.device
        if not (machine.may_have(device) and machine.has(device, setting_for(first).env)):
            adapted = _adapt_to_cpu(plan, given)
            plan = make_plan(project, config, shard, {**given, "device": "cpu"})
        for each in plan.notices:
            notice(each)
        for planned in plan.runs:
            discard(folder / planned.csv_name)
            (folder / planned.run.output).unlink(missing_ok=True)
        results = {}
        for planned in plan.runs:
            csv = folder / planned.csv_name
            place = _place(project, plan, planned, given, adapted)
            results[csv] = _run_tool(project, planned, setting_for(planned), csv, place)
    return results


def _run_tool(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    tools = {
        "bench": run_against_targets if planned.run.gate else run_bench,
        "cachebench": run_cachebench,
        "tests": run_tests,
        "distributed": run_distributed,
    }
    try:
        return tools[planned.run.tool](project, planned, setting, csv, place)
    except UsageError as error:
        if planned.run.tool == "bench" and not planned.run.variant:
            raise
        # One variant or tool that cannot run here fails by name, and the others go on.
        names = planned.models or planned.run.models or [planned.name]
        records = tuple(Record(name, Status.INFRA_ERROR, one_line(str(error))) for name in names)
        blank = replace(blank_results(planned, setting, place, planned.run.env), models=records)
        return gate(project, planned, Recorder(csv, blank))


def _adapt_to_cpu(plan: Plan, given: Mapping[str, Any]) -> str:
    options = plan.runs[0].options
    missing = f"{plan.config.name} needs a {options.device} device, and this machine has none"
    if "device" in given or options.is_strict or plan.config.kind != "accuracy":
        raise UsageError(f"{missing}. Pass --device cpu to run on the CPU on purpose.")
    adapted = "on the CPU in float32, against CPU baselines"
    if "mode" not in given and len({each.options.mode for each in plan.runs}) > 1:
        adapted += ", without training"
    notice(f"{missing}: it runs {adapted}")
    return f"no {options.device} device: ran {adapted}"


def _place(
    project: Project, plan: Plan, planned: PlannedRun, given: Mapping[str, Any], adapted: str
) -> Place:
    config = plan.config
    flags = replayable(given)
    if adapted:
        flags["device"] = "cpu"
    if config.kind == "accuracy":
        flags["mode"] = planned.options.mode
    else:
        flags["run"] = [planned.name]
    if config.kind == "dashboard" and "DASHBOARD_TAG" in os.environ:
        flags.setdefault("dashboard_tag", os.environ["DASHBOARD_TAG"])
    # With another shard count this shard may not be a session, and any shard can replay a model.
    session = config.session(min(plan.shard, project.configs[config.name].shards))
    return Place(
        config.name,
        plan.shard,
        config.shards,
        tuple(each.name for each in plan.runs),
        shown(Path(planned.options.pins)) if planned.options.pins else "",
        ("nox", "-s", session, "--", *spell(flags)),
        adapted,
        narrowed=is_narrowed(given),
        variant=planned.run.variant,
    )
