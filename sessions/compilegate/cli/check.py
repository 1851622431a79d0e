"""Gate a results CSV, ours or upstream's.

For upstream's, --only or the partition flags say what the run was limited to.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from compilegate_runner.records import Status

from ..catalog.project import project_of
from ..catalog.selection import partition
from ..gate.checks import Check, Name
from ..gate.judge import Expected, judge_all
from ..options.flags import add_flags
from ..options.table import Options
from ..reports.report import Cell, Report, cell_of
from ..reports.text import as_terminal
from ..store.baselines import read_baseline, rows_for
from ..store.expectations import Names, expectations, layers_of, require_folders
from ..store.results import Results, read_results, sidecar
from ..support.console import notice, one_line, say
from ..support.errors import UsageError
from ..support.files import (
    shown,
)
from ..support.sheets import Sheet
from ..upstream.csv_files import disagreement, read_checks, respelt

StrPath = str | os.PathLike[str]

EXAMPLES = ("--actual results.csv --expected baseline.csv",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    add(
        "--only",
        dest="models",
        action="append",
        metavar="MODEL",
        help="expect only this model; may repeat",
    )
    add_flags(
        parser, ["total_partitions", "partition_id", "baselines", "require_baseline", "strict"]
    )


def run(actual: list[Path], expected: Path | None, models: list[str] | None, user: Options) -> int:
    files = {path: read_results(sidecar(path)) for path in actual}
    runs, (shard, shards) = [results for results in files.values() if results], partition(user)
    if expected and shards > 1 and not (models or runs):
        models = _upstream_shard(actual, expected, shard, shards)
    layers, names = [Path(user.baselines)] if user.baselines else [], Names()
    project = project_of(runs[0].root) if runs else None
    if project:
        layers, names = list(layers_of(project, runs[0], user.baselines)), Names.of(project)
    elif not expected:
        notice("there is no --expected, and no JSON file beside the CSV, so no row is expected")
    require_folders(layers, project)
    report = _check(files, expected, models, layers, names, user)
    say("\n".join(f"{one_line(finding.name):<34} {finding.word}" for finding in report.findings))
    say(as_terminal(report))
    return report.exit_code


def check_csv(
    actual: StrPath | Sequence[StrPath],
    expected: StrPath | None = None,
    *,
    planned: Iterable[str] | None = None,
    baselines: Sequence[StrPath] = (),
    strict: bool = False,
    require_baseline: bool = False,
) -> Report:
    """Gate one results CSV, or the shards of one run. Unusable input raises ``UsageError``.

    Rows are compared with the file ``expected``, or else with the folders in ``baselines``. Each
    ``planned`` model needs exactly one row. By default those are the ones that the run's JSON
    record planned, or without one, all in ``expected``.
    """
    paths = map(Path, [actual] if isinstance(actual, str | os.PathLike) else actual)
    files, layers = (
        {path: read_results(sidecar(path)) for path in paths},
        list(map(Path, baselines)),
    )
    require_folders(layers)
    user = Options(strict=strict, require_baseline=require_baseline)
    return _check(files, Path(expected) if expected else None, planned, layers, Names(), user)


def _check(
    files: Mapping[Path, Results | None],
    expected_file: Path | None,
    planned: Iterable[str] | None,
    layers: Sequence[Path],
    names: Names,
    user: Options,
) -> Report:
    """``files`` has each CSV's JSON file, if it has one."""
    runs = {path: results for path, results in files.items() if results}
    ours = list(runs.values())
    if len({(results.suite, results.scope, results.pin_set) for results in ours}) > 1:
        raise UsageError(
            "these files are from different runs, not shards of one. Check each alone."
        )
    report, expected = (
        replace(Report.of(runs), strict=user.is_strict),
        Expected(strict=user.is_strict),
    )
    if ours:
        expected, unmatched = expectations(ours, layers, names, strict=user.is_strict)
        report = replace(report, unmatched=unmatched)
    if expected_file:
        expected = _with_rows_of(expected_file, expected, ours)
    models = (
        [model for results in ours for model in results.records] if planned is None else [*planned]
    )
    if planned is None and expected_file and (len(ours) < len(files) or _whole_suite(ours)):
        skipped = {model for results in ours for model in results.skipped}
        models += [model for model, _ in respelt(expected.rows, models) if model not in skipped]
    checks = respelt(_merged(files), models or [model for model, _ in expected.rows])
    rows = respelt(expected.rows, [*(model for model, _ in checks), *models])
    required = user.require_baseline or expected.require_baseline
    findings = judge_all(checks, models, replace(expected, rows=rows, require_baseline=required))
    homes = {model: (path, results) for path, results in runs.items() for model in results.records}
    cells = [cell_of(f, *homes[f.name]) if f.name in homes else Cell(f) for f in findings]
    uncounted = (name for name, check in checks.items() if _lacks_counts(check, rows.get(name)))
    gaps = [f"{model} lacks counts to check" for model, _ in uncounted if model not in homes]
    gaps = [*report.gaps, *gaps[:1]]
    return replace(report, cells=cells, gaps=gaps, remark="; ".join(gaps))


def _lacks_counts(check: Check, row: Check | None) -> bool:
    wanted = {"breaks", *(row.as_row().counts if row else ())}
    return check.status is Status.PASS and any(check.count(name) is None for name in wanted)


def _merged(files: Mapping[Path, Results | None]) -> dict[Name, Check]:
    merged: dict[Name, Check] = {}
    for path, results in files.items():
        if results and (difference := disagreement(path, results.records, results.task)):
            raise UsageError(
                f"{shown(path)} disagrees with {sidecar(path).name}: {difference}. "
                "They are from different runs, or one was edited. Run the benchmark again."
            )
        checks = results.checks if results else read_checks(path)
        if repeated := sorted(merged.keys() & checks.keys()):
            raise UsageError(
                f"{shown(path)} repeats {repeated[0][0]} from another file. Pass each shard once."
            )
        merged.update(checks)
    return merged


def _with_rows_of(path: Path, expected: Expected, runs: Sequence[Results]) -> Expected:
    if not {"backend", "mode"} <= Sheet(path, ("name", "accuracy")).columns:
        return replace(expected, rows=read_checks(path, expected=True), own_rows=False)
    if not runs:
        raise UsageError(
            f"{shown(path)} has rows for several scopes, and nothing says which one the results "
            "are from. Keep the results' JSON file beside their CSV."
        )
    return replace(expected, rows=rows_for([read_baseline(path)], runs[0].scope))


def _whole_suite(runs: Sequence[Results]) -> bool:
    shards = {results.place.shard for results in runs if results.whole_suite}
    return len(shards) == runs[0].place.shards


def _upstream_shard(actual: list[Path], expected: Path, shard: int, shards: int) -> list[str]:
    """Upstream's shards are ranges of sorted names, of a longer list than its baselines."""
    notice("to notice a model lost at the edge of a shard, check all the shards together")
    present = [name for path in actual for name, _ in read_checks(path)]
    return [
        name
        for name, _ in read_checks(expected)
        if (shard == 1 or name >= min(present)) and (shard == shards or name <= max(present))
    ]
