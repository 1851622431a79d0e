"""The end of a session: accepting its results if asked to, and printing its verdict."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..catalog.options import Options
from ..catalog.project import Project
from ..gate import summary
from ..gate.accept import accept
from ..gate.check import check_csv
from ..gate.results import Results, write_results
from ..support.console import say
from ..support.files import shown
from .bench import baseline_layers


def conclude(project: Project, results: Mapping[Path, Results], options: Options) -> int:
    """Print the verdict, and give the exit status."""
    accuracy = any(run.task == "accuracy" for run in results.values())
    if accuracy and (options.accept or options.accept_failures):
        results = dict(_accepted(project, results, options))
    several = len({run.place.pins for run in results.values()}) > 1
    verdicts = {
        f"{run.name} ({run.place.pins})" if several else run.name: run.verdict()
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
