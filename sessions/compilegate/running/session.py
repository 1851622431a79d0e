"""A session: plan, adapt to this machine or refuse to, run, gate and sum up."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import Record, Status

from ..catalog.configs import Config, Run
from ..catalog.options import Options, layered, spell
from ..catalog.plan import Plan, PlannedRun, make_plan, plan_bench
from ..catalog.project import Project
from ..catalog.selection import partition
from ..gate import summary
from ..gate.accept import accept
from ..gate.check import check_csv
from ..gate.results import Place, Results, read_results, write_results
from ..support.console import notice, one_line, say
from ..support.errors import UsageError
from ..support.files import digest, file_name, locked, shown, write_text
from . import machine
from .bench import baseline_layers, blank_results, gate, require_overlay, run_bench
from .cachebench import run_cachebench
from .distributed import run_distributed
from .recorder import Recorder, discard
from .setting import Setting, prepare
from .targets import run_against_targets
from .unit_tests import run_tests

_NARROWING = ("only", "filter", "exclude", "exclude_exact", "fast", "run")
# Flags that say where results go or which models run, and so have no place in a replay command.
_NOT_REPLAYED = (
    *_NARROWING,
    *("total_partitions", "partition_id", "no_checkout", "output", "output_directory"),
    *("accept", "accept_failures", "strict", "jobs", "cache"),
)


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
    _require_baselines(given)
    if folder is None:
        parent = results_folder(project, given)
        if _narrowed(given) and "output_directory" not in given:
            parent = parent.with_name("selected")  # a replay must not replace the shard's results
        folder = parent / config.session(shard)
    _clear(folder, config.session(shard))
    if "pins" in given or "python" in given or not config.pin_sets:
        return _run_once(project, config, shard, given, folder)
    results = {}
    for pins in config.pin_sets:
        chosen = {**given, "pins": shown(project.root / pins)}
        results.update(
            _run_once(project, config, shard, chosen, folder / file_name(Path(pins).name))
        )
    return results


def _narrowed(given: Mapping[str, Any]) -> bool:
    return not given.keys().isdisjoint(_NARROWING)


def _require_baselines(given: Mapping[str, Any]) -> None:
    if given.keys().isdisjoint(["accept", "accept_failures"]):
        require_overlay(given.get("baselines", ""))


def install(project: Project, config: Config, shard: int, given: Mapping[str, Any]) -> None:
    for pins in (
        [given["pins"]]
        if "pins" in given
        else [str(project.root / each) for each in config.pin_sets] or [""]
    ):
        for planned in make_plan(project, config, shard, given).runs:
            with prepare(project, planned.suite, replace(planned.options, pins=pins)):
                pass


def results_folder(project: Project, given: Mapping[str, Any]) -> Path:
    if given.get("output_directory"):
        return Path(given["output_directory"])
    if not (project.results.parent / ".gitignore").exists():
        write_text(project.results.parent / ".gitignore", "*\n")
    return project.results


def scratch_folder(project: Project, given: Mapping[str, Any], purpose: str) -> Path:
    """A new folder, not among the results, where `report` and `accept` would take its runs in."""
    parent = results_folder(project, given)
    parent = parent if given.get("output_directory") else parent.parent
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=parent)).absolute()


def _clear(folder: Path, session: str) -> None:
    """An earlier run of this session may have had other runs. Only our own files are removed."""
    for path in sorted(folder.rglob("*.json")):
        try:
            earlier = read_results(path)
        except UsageError:
            continue
        if earlier and earlier.place.session == session:
            discard(path.with_suffix(".csv"))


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
        names = planned.models or [planned.name]
        records = tuple(Record(name, Status.INFRA_ERROR, one_line(str(error))) for name in names)
        blank = replace(blank_results(planned, setting, place, planned.run.env), models=records)
        return gate(project, planned, Recorder(csv, blank))


def _adapt_to_cpu(plan: Plan, given: Mapping[str, Any]) -> str:
    options = plan.runs[0].options
    missing = f"{plan.config.name} needs a {options.device} device, and this machine has none"
    if "device" in given or options.is_strict or plan.config.kind != "accuracy":
        raise UsageError(f"{missing}. Pass --device cpu to run on the CPU on purpose.")
    adapted = "on the CPU in float32, against CPU baselines"
    notice(f"{missing}: it runs {adapted}")
    return f"no {options.device} device: ran {adapted}"


def _place(
    project: Project, plan: Plan, planned: PlannedRun, given: Mapping[str, Any], adapted: str
) -> Place:
    config = plan.config
    flags = {key: value for key, value in given.items() if key not in _NOT_REPLAYED}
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
        narrowed=_narrowed(given),
        variant=planned.run.variant,
    )


def run_alone(project: Project, suite_name: str, given: Mapping[str, Any]) -> dict[Path, Results]:
    """``compilegate bench``: one run, outside any config."""
    _require_baselines(given)
    suite, options = project.suite(suite_name), layered(given)
    timed = "_performance" if options.task == "performance" else ""
    output = Path(options.output or f"{options.mode}_{suite.report_name}{timed}.csv")
    if output.suffix.lower() == ".json" or output.is_dir():
        raise UsageError(
            f"--output {output} must name a CSV file. The JSON record is written beside it."
        )
    if options.output_directory:
        csv = Path(options.output_directory, output)
    else:
        csv = output if options.output else results_folder(project, given) / "bench" / output
    run = Run(output.name, (), suite=suite.name)
    planned = plan_bench(suite, run, {"device": "cpu", **given})
    with locked(f"out-{digest(csv.resolve())}", f"another run that writes {csv}"):
        discard(csv)
        if not machine.may_have(options.device):
            raise UsageError(f"this machine has no {options.device} device. Pass --device cpu.")
        with prepare(project, suite, options) as setting:
            flags = {
                "device": "cuda"
                if "device" not in given and machine.has("cuda", setting.env)
                else "cpu",
                **given,
            }
            planned = plan_bench(suite, run, flags)
            kept = {key: value for key, value in flags.items() if key not in _NOT_REPLAYED}
            shard, shards = partition(options)
            place = Place(
                "",
                shard,
                shards,
                (planned.name,),
                options.pins,
                ("compilegate", "bench", suite.name, *spell(kept)),
            )
            return {csv: run_bench(project, planned, setting, csv, place)}


def conclude(project: Project, results: Mapping[Path, Results], options: Options) -> int:
    """Print the verdict, and give the exit status."""
    accuracy = any(run.task == "accuracy" for run in results.values())
    if accuracy and (options.accept or options.accept_failures):
        results = dict(_accepted(project, results, options))
    several = len({run.pin_set for run in results.values()}) > 1
    verdicts = {
        f"{run.name} ({run.pin_set})" if several else run.name: run.verdict()
        for run in results.values()
    }
    for csv, run in results.items():
        for line in summary.details(run.verdict(), {csv: run}):
            say(line)
    say(f"\n{summary.totals(verdicts)}\n")
    folder = os.path.commonpath([csv.absolute().parent for csv in results])
    say(f"Results are in {shown(Path(folder))}")
    adapted = next((f" ({run.place.adapted})" for run in results.values() if run.place.adapted), "")
    say(summary.conclusion(verdicts) + adapted)
    return max(each.exit_code for each in verdicts.values())


def _accepted(
    project: Project, results: Mapping[Path, Results], options: Options
) -> Iterator[tuple[Path, Results]]:
    layers = baseline_layers(project, options.baselines)
    acceptance = accept(list(results.values()), layers, allow_failures=options.accept_failures)
    say(acceptance.report("--accept-failures"))
    for csv, run in results.items():
        if run.task == "accuracy":
            run = replace(
                run, findings=check_csv(csv, baselines=layers, strict=run.strict).findings
            )
            write_results(csv, run)
        yield csv, run
