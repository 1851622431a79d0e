"""The end of a session: accepting its results if asked to, and printing its verdict."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..catalog.project import Project
from ..options.table import Options
from ..store.accept import accept
from ..store.results import Results, write_results
from ..support.console import say
from ..support.files import shown
from . import summary
from .gating import gate_run, layers_of


def conclude(
    project: Project, results: Mapping[Path, Results], user: Options, lost: Sequence[str] = ()
) -> int:
    """Print the verdict, and give the exit status. ``lost`` are pin sets that did not run."""
    if user.accepting:
        results = {**results, **_accepted(project, results, user)}
    several = len({run.place.pins for run in results.values()}) > 1
    verdicts = {
        f"{run.name} ({run.place.pins})" if several else run.name: run.verdict()
        for run in results.values()
    }
    for csv, run in results.items():
        for line in summary.details(run.verdict(), {csv: run}):
            say(line)
    if results:
        folder = os.path.commonpath([csv.absolute().parent for csv in results])
        say(f"\n{summary.totals(verdicts)}\n\nResults are in {shown(Path(folder))}")
    places = [run.place for run in results.values()]
    overrides = dict.fromkeys(override for place in places for override in place.overrides)
    remark = next((place.adapted for place in places if place.adapted), "")
    if overrides and not remark:
        remark = f"not the whole config: {', '.join(overrides)}"
    say(summary.conclusion(verdicts, remark, lost))
    return max([int(bool(lost)), *(verdict.exit_code for verdict in verdicts.values())])


def _accepted(
    project: Project, results: Mapping[Path, Results], user: Options
) -> dict[Path, Results]:
    runs = {csv: run for csv, run in results.items() if run.task == "accuracy"}
    if runs:
        layers = layers_of(project, next(iter(runs.values())))
        say(accept(list(runs.values()), layers, allow_failures=user.accept_failures).report())
    for csv, run in runs.items():
        runs[csv] = gate_run(project, run)
        write_results(csv, runs[csv])
    return runs
