"""The gate: outcomes and expectations go in, and a verdict comes out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from compilegate_runner.records import Site, Status

from .outcomes import Check, Outcome
from .verdict import Finding, Kind, Verdict
from .worse import better, signature, worse

# Quarantine is for models that ran to their end, with numbers or counts that vary.
EXCUSABLE = (Status.PASS, Status.FAIL_ACCURACY, Status.EAGER_TWO_RUNS_DIFFER, Status.NO_SIGNAL)
_MOST_CAUSES_SHOWN = 5


@dataclass(frozen=True)
class Expectations:
    """All but ``rows`` are by model name.

    ``targets`` are the findings of a timed run's targets, and ``unmatched`` describes each
    expectation that can apply to nothing. Without ``counted``, no counts are expected.
    """

    rows: Mapping[Check, Outcome] = field(default_factory=dict)
    budgets: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    known_breaks: Mapping[str, Collection[str]] = field(default_factory=dict)
    quarantined: Mapping[str, str] = field(default_factory=dict)
    targets: Mapping[str, Finding] = field(default_factory=dict)
    unmatched: tuple[str, ...] = ()
    counted: bool = True
    require_baseline: bool = False
    may_be_partial: bool = False
    strict: bool = False


def gate(
    outcomes: Mapping[Check, Outcome], planned: Iterable[str], expected: Expectations
) -> Verdict:
    """A finding for each model that is planned or has an outcome, and each probe that needs one."""
    checks = dict.fromkeys([*outcomes, *((name, "") for name in planned)])
    findings = (judge(check, outcomes.get(check), expected) for check in checks)
    return Verdict(
        tuple(each for each in findings if not (each.probe and each.kind is Kind.PASSED)),
        expected.strict,
        expected.unmatched,
    )


def judge(check: Check, actual: Outcome | None, expected: Expectations) -> Finding:
    name, probe = check
    if actual is None:
        return Finding(name, Kind.FAILED, "MISSING_ACCURACY", "missing", ("it has no row",))
    row = expected.rows.get(check)
    target = expected.targets.get(name) if actual.status is Status.PASS else None
    if row and row.status is Status.FELL_BACK and not _over_budget(name, actual, expected):
        actual = actual.for_a_row()
    if actual.status is not Status.PASS:
        kind, word, details = _judge_failure(actual, row, expected)
    else:
        kind, word, details = _judge_pass(name, actual, row, expected)
    held = row or probe or "graph_breaks" in expected.budgets.get(name, ())
    ungated = expected.counted and actual.status is Status.PASS and not held
    if row and kind is Kind.KNOWN:
        ungated = not row.causes or row.causes[0].kind == "sentence"
    reason = expected.quarantined.get(name)
    if reason and word == "FAIL" and actual.status in EXCUSABLE:
        kind, word = Kind.QUARANTINED, "FAIL_BUT_FLAKY"
        details.append(f"quarantined: {reason}")
    elif ungated and expected.require_baseline and kind is Kind.PASSED and not reason:
        kind, word = Kind.FAILED, "MISSING_EXPECTED"
        details.insert(0, "it has no baseline row, and one is required: record it with --accept")
    elif target and (
        kind is Kind.PASSED or (kind is Kind.KNOWN and target.kind is not Kind.PASSED)
    ):
        return replace(target, details=(*target.details, *actual.caveats))
    details += actual.caveats
    return Finding(name, kind, word, actual.status.value, tuple(details), probe, ungated)


def _judge_failure(
    actual: Outcome, row: Outcome | None, expected: Expectations
) -> tuple[Kind, str, list[str]]:
    causes = [str(cause) for cause in actual.causes[:_MOST_CAUSES_SHOWN]]
    if more := actual.causes[_MOST_CAUSES_SHOWN:]:
        causes.append(f"and {len(more)} more, which the JSON record lists")
    if actual.status is Status.NOT_RUN and expected.may_be_partial:
        return Kind.NOT_RUN, "NOT_RUN", causes
    if row is None or actual.status in (Status.NOT_RUN, Status.UNFINISHED):
        return Kind.FAILED, "FAIL", causes
    if row.status is not actual.status:
        return Kind.FAILED, "FAIL", [*causes, f"expected {row.status}"]
    if reasons := worse(row, actual):
        return Kind.FAILED, "FAIL", [*causes, *(f"against the baseline, {r}" for r in reasons)]
    return Kind.KNOWN, "XFAIL", causes


def _judge_pass(
    name: str, actual: Outcome, row: Outcome | None, expected: Expectations
) -> tuple[Kind, str, list[str]]:
    if actual.unique_graphs == 0:
        return Kind.FAILED, "EAGER_FAILED", ["no graph was captured"]
    budgets, reasons = expected.budgets.get(name, {}), _over_budget(name, actual, expected)
    if actual.recompile_limits_hit and (row or budgets):
        reasons.append("dynamo stopped compiling it, so its counts no longer hold it")
    if row is not None and row != actual:
        reasons += worse(row, actual)
        if not reasons and (improvements := better(row, actual)):
            return Kind.STALE, "IMPROVED", improvements
    if reasons:
        return Kind.FAILED, "FAIL", [*reasons, *sites(actual, expected.known_breaks.get(name, ()))]
    unheld = [
        f"{metric} is {getattr(actual, metric)}, and no baseline or budget holds it"
        for metric in (() if row else ("fallbacks_to_eager", "recompiles"))
        if getattr(actual, metric) and metric not in budgets
    ]
    return Kind.PASSED, "PASS", [*unheld, *(_guards(actual) if unheld else ())]


def _over_budget(name: str, actual: Outcome, expected: Expectations) -> list[str]:
    return [
        f"{metric} is {getattr(actual, metric)}, over its budget of {budget}"
        for metric, budget in expected.budgets.get(name, {}).items()
        if (getattr(actual, metric) or 0) > budget
    ]


def break_signature(site: Site) -> str:
    """Line numbers move with every release of a library; the line's text rarely does."""
    return f"{signature(site.reason)} @ {site.code}"


def sites(actual: Outcome, known_breaks: Collection[str]) -> Iterator[str]:
    """The new graph breaks, or else all of them, and the guards that caused recompiles."""
    new = [site for site in actual.breaks if break_signature(site) not in known_breaks]
    for site in new or actual.breaks:
        yield f"{'new ' if new else ''}graph break at {site.place}: {site.code} ({site.reason})"
    yield from _guards(actual)


def _guards(actual: Outcome) -> Iterator[str]:
    return (f"recompile at {at.place}: {at.code} ({at.reason})" for at in actual.failed_guards)
