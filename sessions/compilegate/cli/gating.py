"""Subcommands that judge results and keep baselines."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..catalog.durations import record_durations
from ..catalog.flags import add_strict_flag, at_least
from ..catalog.options import layered
from ..catalog.project import load_project
from ..catalog.selection import partition
from ..gate import summary
from ..gate.accept import accept as accept_results
from ..gate.check import check_csv
from ..gate.outcomes import read_outcomes
from ..gate.results import find_results, read_results, sidecar
from ..running.bench import baseline_layers, require_overlay
from ..support.console import notice, one_line, say
from ..support.errors import UsageError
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
    add("--only", action="append", metavar="MODEL", help="the run was limited to these")
    add("--total-partitions", type=at_least(1), metavar="N", help="upstream's runner made N shards")
    add("--partition-id", type=at_least(0), metavar="I", help="and this is shard I, from 0")
    add("--baselines", metavar="DIR", default="", help="baselines to lay over the project's")
    add_strict_flag(parser)

    parser = command(
        commands, "accept", accept, ".compilegate/results", "downloads/ --accept-failures"
    )
    add = parser.add_argument
    add("results", nargs="+", type=Path, help="results files, or folders of them")
    add("--accept-failures", action="store_true", help="also record new failures as expected")
    add("--durations", action="store_true", help="record times and memory too; this moves shards")
    add("--dry-run", action="store_true", help="show the diff, and write nothing")
    add("--baselines", metavar="DIR", default="", help="write to this overlay (default: the run's)")


def check(
    actual: list[Path], expected: Path | None, only: list[str] | None, baselines: str, **given: Any
) -> int:
    """Gate a results CSV, ours or upstream's."""
    options = layered(given)
    runs = {path: run for path in actual if (run := read_results(sidecar(path)))}
    shard, shards = partition(options)
    if expected and shards > 1 and not (only or runs):
        only = _upstream_shard(actual, expected, shard, shards)
    require_overlay(baselines)
    if not (runs or expected):
        notice("with no --expected and no JSON record beside the CSV, only statuses are checked")
    overlay = baselines or next((run.baselines for run in runs.values()), "")
    layers = baseline_layers(load_project(), overlay) if runs else ()
    verdict = check_csv(actual, expected, planned=only, baselines=layers, strict=options.is_strict)
    say("\n".join(f"{one_line(each.name):<34} {each.word}" for each in verdict.findings))
    say("\n".join([*summary.details(verdict, runs), "", summary.conclusion({"": verdict})]))
    return verdict.exit_code


def _upstream_shard(actual: list[Path], expected: Path, shard: int, shards: int) -> list[str]:
    """Upstream's shards are ranges of sorted names, of a longer list than its baselines."""
    notice("to notice a model lost at the edge of a shard, check all the shards together")
    present = [name for path in actual for name in read_outcomes(path)]
    return [
        name
        for name in read_outcomes(expected)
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
    layers = baseline_layers(load_project(), overlays.pop())
    acceptance = accept_results(runs, layers, allow_failures=accept_failures, write=not dry_run)
    say(acceptance.report("--accept-failures"))
    if durations and not (dry_run or acceptance.refused):
        timed = {(run.suite, each.name): each for run in runs for each in run.models}
        say(f"recorded {record_durations(layers[-1], timed)} durations")
    return int(bool(acceptance.refused))
