"""Subcommands that judge results and keep baselines."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..catalog.durations import record_durations
from ..catalog.flags import add_flags
from ..catalog.project import load_project, project_of
from ..catalog.selection import partition
from ..changes import record as recording
from ..changes.branch import Branch
from ..changes.pull_request import PullRequest, add_publishing_flags
from ..ci.coverage import Coverage, of_config
from ..ci.matrix import configs_in
from ..gate.rules import Expectations
from ..options.table import Options
from ..running import summary
from ..running.gating import expected_of, layers_of, require_overlay
from ..store.accept import accept as accept_results
from ..store.check import check_files
from ..store.results import find_results, read_results, sidecar
from ..support.console import notice, one_line, say, table
from ..support.errors import UsageError
from ..upstream.csv_files import read_outcomes
from .command import command


def add_commands(commands: Any) -> None:
    parser = command(commands, "check", check, "--actual results.csv --expected baseline.csv")
    add = parser.add_argument
    add(
        "-f",
        "--actual",
        "--file",
        action="extend",
        nargs="+",
        type=Path,
        required=True,
        metavar="CSV",
        help="results, or all their shards",
    )
    add("--expected", type=Path, metavar="CSV", help="default: the project's baselines")
    limits = ["only", "total_partitions", "partition_id"]
    add_flags(parser, [*limits, "baselines", "require_baseline", "strict"])

    parser = command(
        commands, "accept", accept, ".compilegate/results", "downloads/ --accept-failures"
    )
    add = parser.add_argument
    add("results", nargs="+", type=Path, help="results files, or folders of them")
    add("--accept-failures", action="store_true", help="also record new failures as expected")
    add("--durations", action="store_true", help="record times and memory too; this moves shards")
    add("--dry-run", action="store_true", help="show the diff, and write nothing")
    add("--baselines", metavar="DIR", default="", help="write to this overlay (default: the run's)")

    parser = command(commands, "record", record, "downloads/ --pr")
    parser.add_argument("results", nargs="+", type=Path, help="results files, or folders of them")
    add_publishing_flags(parser)

    add = command(
        commands, "coverage", coverage, "", "periodic --pins pins/torch-2.11"
    ).add_argument
    add("workflows", nargs="*", metavar="WORKFLOW", help="default: all of them")
    add("--pins", metavar="DIR", default="", help="count the rows of this pin set")
    add("--by-config", action="store_true", help="give a line to each config")


def check(actual: list[Path], expected: Path | None, user: Options) -> int:
    """Gate a results CSV, ours or upstream's.

    For upstream's, --only or the partition flags say what the run was limited to.
    """
    files = {path: read_results(sidecar(path)) for path in actual}
    runs = {path: run for path, run in files.items() if run}
    only, (shard, shards) = list(user.only) or None, partition(user)
    if expected and shards > 1 and not (only or runs):
        only = _upstream_shard(actual, expected, shard, shards)
    require_overlay(user.baselines)
    wanted = Expectations(strict=user.is_strict)
    if ours := list(runs.values()):
        wanted = expected_of(project_of(ours[0].root), ours, user)
    elif not expected:
        notice("with no --expected and no JSON record beside the CSV, only statuses are checked")
    verdict = check_files(files, expected, only, wanted, require_baseline=user.require_baseline)
    say("\n".join(f"{one_line(each.name):<34} {each.word}" for each in verdict.findings))
    say("\n".join([*summary.details(verdict, runs), "", summary.conclusion({"": verdict})]))
    return verdict.exit_code


def _upstream_shard(actual: list[Path], expected: Path, shard: int, shards: int) -> list[str]:
    """Upstream's shards are ranges of sorted names, of a longer list than its baselines."""
    notice("to notice a model lost at the edge of a shard, check all the shards together")
    present = [name for path in actual for name, _ in read_outcomes(path)]
    return [
        name
        for name, _ in read_outcomes(expected)
        if (shard == 1 or name >= min(present)) and (shard == shards or name <= max(present))
    ]


def accept(
    results: list[Path], accept_failures: bool, durations: bool, dry_run: bool, baselines: str
) -> int:
    """Merge local or downloaded results into the baselines, and show the diff."""
    runs = list(find_results(results).values())
    overlays = {baselines or run.baselines for run in runs}
    if len(overlays) > 1:
        raise UsageError("these results have different baselines. Accept each config's alone.")
    layers = layers_of(project_of(runs[0].root), runs[0], baselines)
    acceptance = accept_results(runs, layers, allow_failures=accept_failures, write=not dry_run)
    say(acceptance.report())
    if durations and not (dry_run or acceptance.refused):
        timed = [(r.suite, r.scope.backend == "inductor", each) for r in runs for each in r.models]
        say(f"recorded {record_durations(layers[-1], timed)} durations")
    return int(bool(acceptance.refused))


def record(results: list[Path], pr: bool, remote: str, base: str | None) -> int:
    """Put the rows and targets that the baselines lack on a branch. No failure is recorded."""
    project = load_project()
    branch = Branch(project.root, recording.BRANCH)
    pull = PullRequest.prepared(branch, remote, base) if pr else None
    recording.record(project, list(find_results(results).values()), branch, pull)
    return 0


def coverage(workflows: list[str], pins: str, by_config: bool) -> int:
    """Show the share of each workflow's accuracy model-runs that have a baseline row."""
    project = load_project()
    known = dict.fromkeys(name for each in project.configs.values() for name in each.row.workflows)
    totals: dict[tuple[str, str], Coverage] = {}
    for workflow in workflows or known:
        for config in configs_in(project, [workflow]):
            line = workflow, config.name if by_config else config.options.device
            counted = of_config(project, config, pins and os.path.abspath(pins))
            totals[line] = totals.get(line, Coverage()).plus(counted)
    rows: list[list[object]] = [
        [
            "workflow",
            "config" if by_config else "device",
            "model-runs",
            "with a row",
            "share",
            "measured there",
        ]
    ]
    for line, (planned, with_row, measured, _) in totals.items():
        rows += (
            [[*line, planned, with_row, f"{with_row / planned:.0%}", measured]] if planned else []
        )
    say(table(rows))
    if untargeted := [name for each in totals.values() for name in each.untargeted]:
        say(f"\nGates with no target: {', '.join(dict.fromkeys(untargeted))}")
    return 0
