"""The rule for one model: its outcome against what was expected of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from compilegate_runner.protocol import Record, Status

from .outcomes import Outcome
from .scope import cause_signature
from .verdict import Finding, Kind

_LEAST_CAPTURED = 0.95
_LOWER_IS_BETTER = ("graph_breaks", "fallbacks_to_eager", "recompiles")
# Quarantine is for models that ran to their end, with numbers or counts that vary.
_EXCUSABLE = (Status.PASS, Status.FAIL_ACCURACY, Status.EAGER_TWO_RUNS_DIFFER, Status.NO_SIGNAL)


@dataclass(frozen=True)
class Context:
    """What is known beyond the two CSV files, by model name."""

    records: Mapping[str, Record] = field(default_factory=dict)
    known_breaks: Mapping[str, Collection[str]] = field(default_factory=dict)
    budgets: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    quarantined: Mapping[str, str] = field(default_factory=dict)
    may_be_partial: bool = False


def break_signature(graph_break: Mapping[str, str]) -> str:
    """Line numbers move with every release of a library; the line's text rarely does."""
    return f"{cause_signature(graph_break['reason'])} @ {graph_break['code']}"


def judge(name: str, actual: Outcome | None, expected: Outcome | None, context: Context) -> Finding:
    if actual is None:
        return Finding(name, Kind.FAILED, "MISSING_ACCURACY", "missing", ("it has no row",))
    if actual.status is Status.PASS:
        finding = _judge_pass(name, actual, expected, context)
    else:
        finding = _judge_failure(name, actual, expected, context)
    reason = context.quarantined.get(name)
    excusable = actual.status in _EXCUSABLE and finding.word == "FAIL"
    if reason and excusable and finding.kind is Kind.FAILED:
        details = (*finding.details, f"quarantined: {reason}")
        return finding._replace(kind=Kind.QUARANTINED, word="FAIL_BUT_FLAKY", details=details)
    return finding


def _judge_failure(
    name: str, actual: Outcome, expected: Outcome | None, context: Context
) -> Finding:
    status, cause = str(actual.status), (actual.cause,) if actual.cause else ()
    if actual.status is Status.NOT_RUN and context.may_be_partial:
        return Finding(name, Kind.NOT_RUN, "NOT_RUN", status, cause)
    if expected is None or actual.status in (Status.NOT_RUN, Status.UNFINISHED):
        return Finding(name, Kind.FAILED, "FAIL", status, cause)
    if expected.status is not actual.status:
        return Finding(name, Kind.FAILED, "FAIL", status, (*cause, f"expected {expected.status}"))
    if (
        expected.cause
        and cause
        and cause_signature(actual.cause) != cause_signature(expected.cause)
    ):
        other = f"the baseline's {status} has another cause: {expected.cause}"
        return Finding(name, Kind.FAILED, "FAIL", status, (*cause, other))
    return Finding(name, Kind.KNOWN, "XFAIL", status, cause)


def _judge_pass(name: str, actual: Outcome, expected: Outcome | None, context: Context) -> Finding:
    if actual.unique_graphs == 0:
        return Finding(name, Kind.FAILED, "EAGER_FAILED", "no_graph", ("no graph was captured",))
    worse, better, budgets = [], [], context.budgets.get(name, {})
    for metric, budget in budgets.items():
        if (getattr(actual, metric) or 0) > budget:
            worse.append(f"{metric} is {getattr(actual, metric)}, over its budget of {budget}")
    if expected is not None and expected.status is not Status.PASS:
        better.append(f"it passes, but the baseline says {expected.status}")
    elif expected is not None and expected != actual:
        for metric in _LOWER_IS_BETTER:
            now, before = getattr(actual, metric), getattr(expected, metric)
            if now is not None and before is not None and now != before:
                (worse if now > before else better).append(f"{metric} went from {before} to {now}")
        now, before = actual.calls_captured, expected.calls_captured
        if now is not None and before is not None and now < _LEAST_CAPTURED * before:
            worse.append(f"calls_captured fell from {before} to {now}")
    if worse:
        return Finding(name, Kind.FAILED, "FAIL", "pass", (*worse, *_new_breaks(name, context)))
    if better:
        return Finding(name, Kind.STALE, "IMPROVED", "pass", tuple(better))
    unheld = (
        f"{metric} is {getattr(actual, metric)}, and no baseline or budget holds it"
        for metric in ("fallbacks_to_eager", "recompiles")
        if expected is None and getattr(actual, metric) and metric not in budgets
    )
    return Finding(name, Kind.PASSED, "PASS", "pass", tuple(unheld))


def _new_breaks(name: str, context: Context) -> list[str]:
    record, known = context.records.get(name), context.known_breaks.get(name, ())
    breaks = record.breaks if record else ()
    new = [each for each in breaks if break_signature(each) not in known]
    return [
        f"{'new ' if new else ''}graph break at {each['place']}: {each['code']} ({each['reason']})"
        for each in new or breaks
    ]
