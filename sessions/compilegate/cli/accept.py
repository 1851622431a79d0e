"""Merge local or downloaded results into the baselines, and show the diff."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..catalog.durations import record_durations
from ..catalog.project import project_of
from ..store.accept import accept
from ..store.expectations import layers_of
from ..store.results import find_results
from ..support.console import say
from ..support.errors import UsageError

EXAMPLES = (".compilegate/results", "downloads/ --accept-failures")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, help="results files, or folders of them")
    add("--accept-failures", action="store_true", help="also store new failures as expected")
    add("--durations", action="store_true", help="store times and memory too; this moves shards")
    add("--dry-run", action="store_true", help="show the diff, and write nothing")
    add("--baselines", metavar="DIR", default="", help="write to this overlay (default: the run's)")


def run(
    results: list[Path], accept_failures: bool, durations: bool, dry_run: bool, baselines: str
) -> int:
    runs = list(find_results(results).values())
    overlays = {baselines or run.baselines for run in runs}
    if len(overlays) > 1:
        raise UsageError("these results have different baselines. Accept each config's alone.")
    layers = layers_of(project_of(runs[0].root), runs[0], baselines)
    acceptance = accept(runs, layers, allow_failures=accept_failures, write=not dry_run)
    say(acceptance.report())
    if durations and not (dry_run or acceptance.refused):
        timed = [
            (r.suite, r.scope.backend == "inductor", model) for r in runs for model in r.models
        ]
        say(f"recorded {record_durations(layers[-1], timed)} durations")
    return int(bool(acceptance.refused))
