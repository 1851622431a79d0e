"""``check_csv``: from result files and baselines to a verdict."""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..support.errors import UsageError
from ..support.files import shown
from ..support.sheets import Sheet
from .baselines import baseline_path, expectations, read_baseline
from .outcomes import Outcome, read_outcomes, respelt
from .quarantine import quarantined
from .results import Results, read_results, sidecar
from .rules import Context, judge
from .targets import TARGET_WORDS
from .verdict import Finding, Kind, Verdict

StrPath = str | os.PathLike[str]


def check_csv(
    actual: StrPath | Sequence[StrPath],
    expected: StrPath | None = None,
    *,
    planned: Iterable[str] | None = None,
    baselines: Sequence[StrPath] = (),
    strict: bool = False,
) -> Verdict:
    """Gate one results CSV, or the shards of one run. Unusable input raises ``UsageError``.

    Rows are compared with the file ``expected``, or else with the folders in ``baselines``; a
    model with no row there must pass. Each ``planned`` model needs exactly one row. By default
    those are the ones that the run's JSON record planned, or without one, all in ``expected``.
    """
    paths = [Path(each) for each in ([actual] if isinstance(actual, str | os.PathLike) else actual)]
    runs = {path: read_results(sidecar(path)) for path in paths}
    ours = [run for run in runs.values() if run]
    if len({(run.suite, run.scope, run.pin_set) for run in ours}) > 1:
        raise UsageError(
            "these files are from different runs, not shards of one. Check each alone."
        )
    outcomes = _merge(runs)
    layers = [Path(each) for each in baselines]
    wanted, context = _from_baselines(ours, layers, strict) if ours else ({}, Context())
    if expected is not None:
        wanted = _read_expected(Path(expected), ours)
    if planned is not None:
        names = list(planned)
    else:
        names = [name for run in ours for name in run.records]
        wanted = respelt(wanted, names)
        if expected is not None and (len(ours) < len(runs) or _whole_suite(ours)):
            names += [name for name in wanted if not any(name in run.skipped for run in ours)]
    outcomes = respelt(outcomes, names or list(wanted))
    wanted = respelt(wanted, [*outcomes, *names])
    findings = [
        judge(name, outcomes.get(name), wanted.get(name), context)
        for name in dict.fromkeys([*outcomes, *names])
    ]
    if ours and len(ours) == len(runs):
        findings = [
            each if each.name in context.records or each.name not in outcomes else _stray(each)
            for each in findings
        ]
    # Targets are judged while measuring, so those findings are taken as they were recorded.
    timed = {
        each.name: each
        for run in ours
        for each in run.findings or ()
        if each.word in TARGET_WORDS.values()
    }
    findings = [
        timed.get(each.name, each) if each.kind is Kind.PASSED else each for each in findings
    ]
    return Verdict(tuple(findings), strict)


def _merge(runs: Mapping[Path, Results | None]) -> dict[str, Outcome]:
    merged: dict[str, Outcome] = {}
    for path, run in runs.items():
        if run and run.task == "performance":  # upstream's timing columns have no status
            outcomes = {name: Outcome.of(record) for name, record in run.records.items()}
        else:
            outcomes = read_outcomes(path)
        for name, record in run.records.items() if run else ():
            if name in outcomes and outcomes[name].status is record.status:
                extras = {"cause": record.cause, "recompiles": record.counters.get("recompiles")}
                outcomes[name] = outcomes[name]._replace(**extras)  # type: ignore[arg-type]
        if repeated := sorted(merged.keys() & outcomes.keys()):
            raise UsageError(
                f"{shown(path)} repeats {repeated[0]} from another file. Pass each shard once."
            )
        merged.update(outcomes)
    return merged


def _from_baselines(
    runs: Sequence[Results], layers: Sequence[Path], strict: bool
) -> tuple[dict[str, Outcome], Context]:
    first = runs[0]
    files = [read_baseline(baseline_path(layer, first.pin_set, first.suite)) for layer in layers]
    context = Context(
        records={name: record for run in runs for name, record in run.records.items()},
        known_breaks={name: known for file in files for name, known in file.breaks.items()},
        budgets={name: budget for run in runs for name, budget in run.budgets.items()},
        quarantined=quarantined(layers, first.suite, first.scope, datetime.date.today()),
        # A strict run has such rows only if it was told to leave the checkout out.
        may_be_partial=not strict or all(run.strict for run in runs),
    )
    wanted = expectations(files, first.scope)
    if first.task != "accuracy":  # other batch sizes may take other paths through a model
        wanted = {name: Outcome(each.status, cause=each.cause) for name, each in wanted.items()}
    return wanted, context


def _read_expected(path: Path, runs: Sequence[Results]) -> dict[str, Outcome]:
    if not {"backend", "mode"} <= Sheet(path, ("name", "accuracy")).columns:
        return read_outcomes(path)
    if not runs:
        raise UsageError(
            f"{shown(path)} has rows for several scopes, and nothing says which one the results "
            "are from. Keep the results' JSON file beside their CSV."
        )
    return expectations([read_baseline(path)], runs[0].scope)


def _whole_suite(runs: Sequence[Results]) -> bool:
    shards = {run.place.shard for run in runs if run.whole_suite}
    return len(shards) == runs[0].place.shards


def _stray(finding: Finding) -> Finding:
    details = ("the run did not plan this model, so the row is left over from another",)
    return finding._replace(kind=Kind.FAILED, word="FAIL", details=details)
