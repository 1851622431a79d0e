"""The one judge. Every rule adds its reasons, and an excuse changes only those that it matches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from compilegate_runner.records import Cause, Status, Trait

from .checks import COUNTS, UPSTREAM_BREAKS, Check, Name, Speed, has_counts
from .worse import (
    STATUS,
    Target,
    better,
    changed_counts,
    growth,
    missed_by,
    paired,
    site_signature,
    worse,
)

_MOST_CAUSES = 5  # of each kind
_MOST_SITES = 10
_MORE = "and {} more, which the JSON file lists"


class Kind(StrEnum):
    """What to do about a reason, the most pressing first."""

    heading: str
    word: str

    def __new__(cls, value: str, heading: str = "", word: str = "") -> Kind:
        kind = str.__new__(cls, value)
        kind._value_, kind.heading, kind.word = value, heading, word
        return kind

    FAILED = "failed", "Regressions", "FAIL"
    INFRASTRUCTURE = "infrastructure", "Infrastructure errors", "FAIL"
    ON_BASE = "on base", "Already failing on the base", "FAIL"
    INCONCLUSIVE = "inconclusive", "Inconclusive", "INCONCLUSIVE"
    STALE = "stale", "Stale baselines (update them with `compilegate accept`)", "IMPROVED"
    UNHELD = "unheld", "Counts that nothing holds (a failure in strict mode)", "PASS"
    QUARANTINED = "quarantined", "Quarantined", "FAIL_BUT_FLAKY"
    KNOWN = "known", "Known failures, not counted as compared", "XFAIL"
    NOT_RUN = "not run", "Not run", "NOT_RUN"
    NOT_APPLICABLE = "not applicable", "Nothing to check", "SKIP"
    PASSED = "passed", "Passed, with a note", "PASS"

    @cached_property
    def rank(self) -> int:
        return list(Kind).index(self)


class Rule(StrEnum):
    """What a check was set against."""

    MISSING = "missing"
    STATUS = "status"
    NO_GRAPH = "no graph"
    BUDGET = "budget"
    ROW = "row"
    NO_ROW = "no row"
    REQUIRED = "required"
    TARGET = "target"
    BASE = "base"
    SITE = "site"
    NOTE = "note"


_WORDS = {
    (Rule.MISSING, "FAIL"): "MISSING_ACCURACY",
    (Rule.NO_GRAPH, "FAIL"): "EAGER_FAILED",
    (Rule.REQUIRED, "FAIL"): "MISSING_EXPECTED",
    (Rule.TARGET, "FAIL"): "REGRESSION",
    (Rule.TARGET, "IMPROVED"): "WIN",
    (Rule.STATUS, "INCONCLUSIVE"): "XFAIL",
}


@dataclass(frozen=True, slots=True)
class Reason:
    """``subject`` is the status, a count or a figure, and ``place`` a file and line to blame."""

    rule: Rule
    kind: Kind
    text: str
    subject: str = ""
    place: str = ""


_NOTHING = Reason(Rule.NOTE, Kind.PASSED, "")


@dataclass(frozen=True, slots=True)
class Finding:
    """The judgement of one check. ``held`` are the subjects that something was expected of.

    ``ungated`` says that it passes with neither a row nor a budget for its graph breaks.
    """

    name: str
    status: str
    reasons: tuple[Reason, ...] = ()
    probe: str = ""
    held: tuple[str, ...] = ()
    ungated: bool = False

    @property
    def first(self) -> Reason:
        return min(self.reasons, key=lambda reason: reason.kind.rank, default=_NOTHING)

    @property
    def kind(self) -> Kind:
        return self.first.kind

    @property
    def word(self) -> str:
        first = self.first
        return _WORDS.get((first.rule, first.kind.word), first.kind.word)

    @property
    def details(self) -> tuple[str, ...]:
        ordered = sorted(self.reasons, key=lambda reason: reason.kind.rank)
        return tuple(reason.text for reason in ordered if reason.text)

    @property
    def label(self) -> str:
        """The status, unless that is ``pass`` and the trouble lies elsewhere."""
        first = self.first
        if self.status != "pass" or first.kind in (Kind.PASSED, Kind.UNHELD):
            return self.status
        if first.rule in (Rule.REQUIRED, Rule.NO_ROW):
            return "ungated"
        return {Kind.STALE: "stale", Kind.INCONCLUSIVE: "in doubt"}.get(first.kind, "regressed")


@dataclass(frozen=True)
class Expected:
    """Of the checks of one run. All but ``rows`` are by the model's name.

    A target of None is one that the run's gate needs, and its hardware lacks. Without
    ``counted``, no counts are expected, and without ``own_rows`` the rows are upstream's.
    """

    rows: Mapping[Name, Check] = field(default_factory=dict)
    budgets: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    targets: Mapping[str, Mapping[str, Target | None]] = field(default_factory=dict)
    quarantined: Mapping[str, str] = field(default_factory=dict)
    known_breaks: Mapping[str, Collection[str]] = field(default_factory=dict)
    counted: bool = True
    own_rows: bool = True
    require_baseline: bool = False
    strict: bool = False


def judge_all(
    checks: Mapping[Name, Check], planned: Iterable[str], expected: Expected
) -> tuple[Finding, ...]:
    """A finding for each model that is planned or has a check, and each probe that needs one."""
    names = dict.fromkeys([*checks, *((model, "") for model in planned)])
    findings = ((name, judge(name, checks.get(name), expected)) for name in names)
    return tuple(found for name, found in findings if has_counts(name) or found.reasons)


def judge(name: Name, check: Check | None, expected: Expected) -> Finding:
    model, probe = name
    if check is None:
        return Finding(model, "missing", (Reason(Rule.MISSING, Kind.FAILED, "it has no row"),))
    row, counted = expected.rows.get(name), expected.counted and has_counts(name)
    budgets = expected.budgets.get(model, {}) if has_counts(name) else {}
    targets = None if probe else expected.targets.get(model)
    unheld = counted and check.status is Status.PASS and row is None
    reasons = [
        *_failures(check, row, expected),
        *_over_budget(check, budgets),
        *(_against_row(check, row, expected) if row else ()),
        *(_without_row(check, budgets, expected) if unheld else ()),
        *(_against_targets(check, targets) if targets is not None else ()),
    ]
    held = [*budgets, *(figure for figure, target in (targets or {}).items() if target)]
    if excuse := expected.quarantined.get(model):
        reasons = _quarantined(reasons, check, excuse)
    if counted and (row or excuse):
        held += [*COUNTS, *check.figures]
    if _needs_sites(reasons):
        reasons += sites(check, expected.known_breaks.get(model, ()))
    reasons += map(note, check.caveats)
    ungated = unheld and "breaks" not in budgets
    return Finding(model, check.status.value, tuple(reasons), probe, tuple(held), ungated)


def against_base(finding: Finding, check: Check, base: Check, had: Finding) -> Finding:
    """A base excuses what it ``had`` too, unless that got worse, and holds what nothing does."""
    if check.status is not base.status:
        return finding
    changes = worse(base, check)
    worsened = {change.subject for change in changes}
    shared = {(reason.rule, reason.subject) for reason in had.reasons if reason.kind is Kind.FAILED}
    reasons = []
    for reason in finding.reasons:
        same = (reason.rule, reason.subject) in shared and reason.subject not in worsened
        if reason.kind is Kind.FAILED and same and reason.rule is not Rule.NO_ROW:
            reasons.append(replace(reason, kind=Kind.ON_BASE))
        elif reason.rule not in (Rule.NO_ROW, Rule.SITE):
            reasons.append(reason)
    red = {reason.subject for reason in reasons if reason.kind in (Kind.FAILED, Kind.INCONCLUSIVE)}
    for subject, text in changes:
        if subject in red or subject not in (STATUS, *finding.held):
            reasons.append(Reason(Rule.BASE, Kind.FAILED, f"against the base, {text}", subject))
    if _needs_sites(reasons):
        reasons += sites(check, set(map(site_signature, base.breaks)))
    return replace(finding, reasons=tuple(reasons), ungated=False)


def note(text: str) -> Reason:
    return Reason(Rule.NOTE, Kind.PASSED, text)


def sites(check: Check, known_breaks: Collection[str]) -> Iterator[Reason]:
    """The new graph breaks, or else all of them, and the guards that caused recompiles."""
    new = [site for site in check.breaks if site_signature(site) not in known_breaks]
    for count, what, found in (
        ("breaks", "new graph break" if new else "graph break", new or check.breaks),
        ("recompiles", "recompile", check.failed_guards),
    ):
        for site in found[:_MOST_SITES]:
            yield Reason(Rule.SITE, Kind.PASSED, f"{what} at {site}", count, site.place)
        if rest := found[_MOST_SITES:]:
            yield Reason(Rule.SITE, Kind.PASSED, _MORE.format(len(rest)), count)


def _needs_sites(reasons: Iterable[Reason]) -> bool:
    return any(reason.subject in COUNTS and reason.kind is not Kind.STALE for reason in reasons)


def _failures(check: Check, row: Check | None, expected: Expected) -> Iterator[Reason]:
    """A reason for each cause. A row excuses those that it has, as long as they have not grown."""
    if check.status is Status.PASS:
        if check.counts.get("unique_graphs") == 0:
            yield Reason(Rule.NO_GRAPH, Kind.FAILED, "no graph was captured")
        return
    causes = check.causes or (Cause(""),)
    was_checked = row is not None and row.status is Status.PASS
    if check.status is Status.NOT_RUN or (check.status is Status.NOT_CHECKED and not was_checked):
        rulings = [(Kind.NOT_RUN, "")] * len(causes)
    elif check.status is Status.NOT_APPLICABLE and not was_checked:
        rulings = [(Kind.NOT_APPLICABLE, "")] * len(causes)
    elif check.status.has(Trait.INFRASTRUCTURE):
        rulings = [(Kind.INFRASTRUCTURE, "")] * len(causes)
    elif row is None or row.status is not check.status:
        rulings = [(Kind.FAILED, f"expected {row.status}" if row else "")] * len(causes)
    else:
        rulings = _excuses(check, row, expected) or [(Kind.KNOWN, "")]
    counts, remarks = Counter[Kind](), {}
    for cause, (kind, remark) in zip(causes, rulings, strict=True):
        counts[kind] += 1
        if counts[kind] <= _MOST_CAUSES:
            yield Reason(Rule.STATUS, kind, str(cause), STATUS, cause.source)
            remarks[remark] = kind
    for kind, count in counts.items():
        if count > _MOST_CAUSES:
            remarks[_MORE.format(count - _MOST_CAUSES)] = kind
    yield from (Reason(Rule.STATUS, kind, text, STATUS) for text, kind in remarks.items() if text)


def _excuses(check: Check, row: Check, expected: Expected) -> list[tuple[Kind, str]]:
    """What a row of the same status makes of each cause."""
    vague = (
        Kind.INCONCLUSIVE,
        "its row does not say how it fails, or by how much: record that with --accept-failures",
    )
    rulings = []
    for was, now in paired(row.causes, check.causes):
        if was is None:
            rulings.append((Kind.FAILED, f"the baseline has another cause: {row.causes[0]}"))
        elif grown := growth(was, now):
            rulings.append((Kind.FAILED, f"against the baseline, {grown}"))
        else:
            rulings.append(vague if was.error is None and now.error else (Kind.KNOWN, ""))
    for cause in check.causes[len(rulings) :]:  # upstream's files have no place for a cause
        rulings.append(vague if expected.own_rows or cause.error else (Kind.KNOWN, ""))
    return rulings


def _over_budget(check: Check, budgets: Mapping[str, int]) -> Iterator[Reason]:
    for name, budget in budgets.items():
        if (count := check.count(name) or 0) > budget:
            text = f"{COUNTS[name].column} is {count}, over its budget of {budget}"
            yield Reason(Rule.BUDGET, Kind.FAILED, text, name)


def _against_row(check: Check, row: Check, expected: Expected) -> Iterator[Reason]:
    for subject, text in changed_counts(row, check, +1):
        yield Reason(Rule.ROW, Kind.FAILED, text, subject)
    for subject, text in better(row, check):
        yield Reason(Rule.ROW, Kind.STALE, text, subject)
    outdated = expected.own_rows and UPSTREAM_BREAKS in row.counts and "breaks" not in row.counts
    if outdated and "breaks" in check.counts and check.status is row.status:
        text = (
            f"its row counts graph breaks as upstream does ({row.counts[UPSTREAM_BREAKS]}), and "
            f"the true count is {check.counts['breaks']}: run `compilegate accept` once"
        )
        yield Reason(Rule.ROW, Kind.STALE, text, "breaks")


def _without_row(check: Check, budgets: Mapping[str, int], expected: Expected) -> Iterator[Reason]:
    if expected.require_baseline and "breaks" not in budgets:
        text = "it has no baseline row, and one is required: record it with --accept"
        yield Reason(Rule.REQUIRED, Kind.FAILED, text)
    for name, count in COUNTS.items():
        if count.budget and name not in budgets and check.count(name):
            text = (
                f"{count.column} is {check.count(name)}, and no baseline or budget holds it: "
                f"record it with --accept, or set {count.budget}"
            )
            yield Reason(Rule.NO_ROW, Kind.FAILED if expected.strict else Kind.UNHELD, text, name)


def _against_targets(check: Check, targets: Mapping[str, Target | None]) -> Iterator[Reason]:
    figures = check.figures
    if check.status is Status.PASS and not figures.keys() & targets.keys():
        yield Reason(
            Rule.TARGET, Kind.FAILED, "the run's task does not measure what its gate names"
        )
    for figure, target in targets.items():
        if figure not in figures:
            continue
        if target is None:
            kind = Kind.INCONCLUSIVE
            text = (
                f"{figure} is {figures[figure]:.6g}, but this hardware has no target: "
                "record one with --accept"
            )
        elif figure == "speedup" and check.speed:
            kind, text = judge_speedup(check.speed, target)
        else:
            kind, text = judge_exact(figure, figures[figure], target)
        yield Reason(Rule.TARGET, kind, text, figure)


def judge_speedup(speed: Speed, target: Target) -> tuple[Kind, str]:
    """Samples within a process share its luck with memory and neighbours.

    So one round can pass a model but never fail it: that takes two or more, which agree.
    """
    if not speed.has_interval:
        return Kind.INCONCLUSIVE, "too few samples for an interval: raise --repeat"
    least = target.value * (1 - target.margin)
    text = (
        f"speedup {speed.speedup:.3f} (95% in {speed.low:.3f} to {speed.high:.3f}, "
        f"rounds: {len(speed.rounds)}); the target is {target.value:.3f}, "
        f"and the least allowed {least:.3f}"
    )
    if speed.low >= least:
        return Kind.PASSED, text
    slow = sum(speedup < least for speedup in speed.rounds)
    agreed = speed.high < least and slow >= max(2, len(speed.rounds) - 1)
    return Kind.FAILED if agreed else Kind.INCONCLUSIVE, text


def judge_exact(figure: str, value: float, target: Target) -> tuple[Kind, str]:
    """For memory and costs, which repeat."""
    change = value / target.value - 1
    text = f"{figure} is {value:.6g}, {change:+.1%} from its target {target.value:.6g}"
    miss = missed_by(figure, value, target.value)
    if miss > target.margin:
        return Kind.FAILED, text
    return (
        Kind.STALE if miss < -target.margin and figure != "compression_ratio" else Kind.PASSED,
        text,
    )


def _quarantined(reasons: list[Reason], check: Check, excuse: str) -> list[Reason]:
    """It covers numbers and counts that vary, but no budget, target, exception or crash."""
    statuses = {check.status, *(Status(cause.status) for cause in check.causes if cause.status)}
    unsteady = all(status.has(Trait.UNSTEADY) for status in statuses)

    def covers(reason: Reason) -> bool:
        varies = reason.rule in (Rule.STATUS, Rule.ROW, Rule.NO_ROW, Rule.REQUIRED)
        return varies and unsteady and reason.kind is not Kind.KNOWN

    if not any(map(covers, reasons)):
        return reasons
    excused = [replace(r, kind=Kind.QUARANTINED) if covers(r) else r for r in reasons]
    return [*excused, note(f"quarantined: {excuse}")]
