"""Gathering what is expected of a run from disk, and ``check_csv``, which reads results too."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..gate.outcomes import Check, Outcome, outcomes_of
from ..gate.rules import Expectations, gate
from ..gate.verdict import Verdict
from ..support.errors import UsageError
from ..support.files import shown
from ..support.sheets import Sheet
from ..upstream.csv_files import disagreement, read_outcomes, respelt
from .audit import Names, unmatched
from .baselines import baseline_path, read_baseline, rows_for
from .quarantine import quarantined
from .results import Results, read_results, sidecar

StrPath = str | os.PathLike[str]


def expectations(
    runs: Sequence[Results], layers: Sequence[Path], names: Names, *, strict: bool
) -> Expectations:
    """For the shards of one run."""
    first, planned = runs[0], [name for run in runs for name in run.records]
    files = [read_baseline(baseline_path(layer, first.pin_set, first.suite)) for layer in layers]
    for file in files:
        file.respell(planned)
    rows = rows_for(files, first.scope)
    if first.task != "accuracy":  # other batch sizes may take other paths through a model
        rows = {check: Outcome(row.status, causes=row.causes) for check, row in rows.items()}
    return Expectations(
        rows,
        budgets={name: budget for run in runs for name, budget in run.budgets.items()},
        known_breaks={name: known for file in files for name, known in file.breaks.items()},
        quarantined=quarantined(layers, runs),
        targets={finding.name: finding for run in runs for finding in run.targets},
        unmatched=tuple(dict.fromkeys(unmatched(runs, layers, files, names))),
        counted=first.task == "accuracy",
        require_baseline=any(run.require_baseline for run in runs),
        # A strict run has such rows only if it was told to leave the checkout out.
        may_be_partial=not strict or all(run.strict for run in runs),
        strict=strict,
    )


def gated(results: Results, layers: Sequence[Path], names: Names) -> Results:
    expected = expectations([results], layers, names, strict=results.strict)
    verdict = gate(outcomes_of(results.models), results.records, expected)
    return replace(results, findings=verdict.findings, unmatched=verdict.unmatched)


def check_csv(
    actual: StrPath | Sequence[StrPath],
    expected: StrPath | None = None,
    *,
    planned: Iterable[str] | None = None,
    baselines: Sequence[StrPath] = (),
    strict: bool = False,
    require_baseline: bool = False,
) -> Verdict:
    """Gate one results CSV, or the shards of one run. Unusable input raises ``UsageError``.

    Rows are compared with the file ``expected``, or else with the folders in ``baselines``; a
    model with no row there must pass, and is ungated. Each ``planned`` model needs exactly one
    row. By default those are the ones that the run's JSON record planned, or without one, all in
    ``expected``.
    """
    paths = [Path(each) for each in ([actual] if isinstance(actual, str | os.PathLike) else actual)]
    runs = {path: read_results(sidecar(path)) for path in paths}
    ours = [run for run in runs.values() if run]
    wanted = Expectations(strict=strict)
    if ours:
        wanted = expectations(ours, [Path(layer) for layer in baselines], Names(), strict=strict)
    return check_files(runs, expected, planned, wanted, require_baseline=require_baseline)


def check_files(
    runs: Mapping[Path, Results | None],
    expected: StrPath | None,
    planned: Iterable[str] | None,
    wanted: Expectations,
    *,
    require_baseline: bool,
) -> Verdict:
    """``runs`` has each CSV's JSON record, if it has one."""
    ours = [run for run in runs.values() if run]
    if len({(run.suite, run.scope, run.pin_set) for run in ours}) > 1:
        raise UsageError(
            "these files are from different runs, not shards of one. Check each alone."
        )
    outcomes = _merge(runs)
    rows = wanted.rows if expected is None else _read_expected(Path(expected), ours)
    if planned is not None:
        names = list(planned)
    else:
        names = [name for run in ours for name in run.records]
        if expected is not None and (len(ours) < len(runs) or _whole_suite(ours)):
            skipped = {name for run in ours for name in run.skipped}
            names += [name for name, _ in respelt(rows, names) if name not in skipped]
    outcomes = respelt(outcomes, names or [name for name, _ in rows])
    rows = respelt(rows, [*(name for name, _ in outcomes), *names])
    required = require_baseline or wanted.require_baseline
    return gate(outcomes, names, replace(wanted, rows=rows, require_baseline=required))


def _merge(runs: Mapping[Path, Results | None]) -> dict[Check, Outcome]:
    merged: dict[Check, Outcome] = {}
    for path, run in runs.items():
        if run and (difference := disagreement(path, run.records, run.task)):
            raise UsageError(
                f"{shown(path)} disagrees with {sidecar(path).name}: {difference}. "
                "They are from different runs, or one was edited. Run the benchmark again."
            )
        outcomes = outcomes_of(run.models) if run else read_outcomes(path)
        if repeated := sorted(merged.keys() & outcomes.keys()):
            raise UsageError(
                f"{shown(path)} repeats {repeated[0][0]} from another file. Pass each shard once."
            )
        merged.update(outcomes)
    return merged


def _read_expected(path: Path, runs: Sequence[Results]) -> dict[Check, Outcome]:
    if not {"backend", "mode"} <= Sheet(path, ("name", "accuracy")).columns:
        return read_outcomes(path)
    if not runs:
        raise UsageError(
            f"{shown(path)} has rows for several scopes, and nothing says which one the results "
            "are from. Keep the results' JSON file beside their CSV."
        )
    return rows_for([read_baseline(path)], runs[0].scope)


def _whole_suite(runs: Sequence[Results]) -> bool:
    shards = {run.place.shard for run in runs if run.whole_suite}
    return len(shards) == runs[0].place.shards
