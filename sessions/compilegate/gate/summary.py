"""A verdict, as the terminal shows it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from ..support.console import one_line, table
from ..support.files import shown
from .results import Results
from .verdict import Finding, Kind, Verdict

_HEADINGS = (
    (Kind.FAILED, "Regressions"),
    (Kind.INCONCLUSIVE, "Inconclusive"),
    (Kind.STALE, "Stale baselines (update them with --accept or `compilegate accept`)"),
    (Kind.QUARANTINED, "Quarantined"),
    (Kind.KNOWN, "Known failures, not counted as compared"),
    (Kind.PASSED, "Passed, with a note"),
)
_WORST_FIRST = ("red", "inconclusive", "partial", "green")


def details(verdict: Verdict, runs: Mapping[Path, Results]) -> Iterator[str]:
    """Everything but the plain passes. ``runs`` supply logs and replay commands."""
    for kind, heading in _HEADINGS:
        findings = [each for each in verdict.of_kind(kind) if each.details or kind != Kind.PASSED]
        if findings:
            yield f"\n{heading}:"
        for finding in findings:
            yield f"  {finding.word} {one_line(finding.name)}: {finding.status}"
            yield from (f"      {one_line(each)}" for each in finding.details)
            if kind in (Kind.FAILED, Kind.INCONCLUSIVE):
                yield from _pointers(finding, runs)
    absent = verdict.of_kind(Kind.NOT_RUN)
    for cause in dict.fromkeys(each.details for each in absent):
        yield f"\nNot run ({one_line(' '.join(cause))}):"
        yield "  " + ", ".join(one_line(each.name) for each in absent if each.details == cause)


def _pointers(finding: Finding, runs: Mapping[Path, Results]) -> Iterator[str]:
    for path, run in runs.items():
        if record := run.records.get(finding.name):
            if record.log:
                yield f"      log: {shown(path.parent / record.log)}"
            if replay := run.replay(finding.name):
                yield f"      replay: {replay}"


def totals(verdicts: Mapping[str, Verdict]) -> str:
    rows: list[list[object]] = [["run", "planned", "compared", "failed", "known", "not run"]]
    for name, verdict in verdicts.items():
        failed, absent = (len(verdict.of_kind(kind)) for kind in (Kind.FAILED, Kind.NOT_RUN))
        known = len(verdict.of_kind(Kind.KNOWN) + verdict.of_kind(Kind.QUARANTINED))
        rows.append([name, len(verdict.findings), verdict.compared, failed, known, absent])
    return table(rows)


def worst(verdicts: Mapping[str, Verdict]) -> str:
    return min((each.word for each in verdicts.values()), key=_WORST_FIRST.index, default="red")


def conclusion(verdicts: Mapping[str, Verdict]) -> str:
    word = worst(verdicts)

    def count(kind: Kind) -> int:
        return sum(len(each.of_kind(kind)) for each in verdicts.values())

    reasons = {
        "failed": count(Kind.FAILED),
        "stale": count(Kind.STALE),
        "inconclusive": count(Kind.INCONCLUSIVE),
        "not run": count(Kind.NOT_RUN),
        "excused": count(Kind.KNOWN) + count(Kind.QUARANTINED),
    }
    compared = sum(each.compared for each in verdicts.values())
    planned = sum(len(each.findings) for each in verdicts.values())
    extras = "".join(f", {number} {label}" for label, number in reasons.items() if number)
    red = (
        [name for name, each in verdicts.items() if each.word == "red"] if len(verdicts) > 1 else []
    )
    return f"{word.upper()}: {compared} of {planned} compared{extras}" + (
        f" (in {', '.join(red)})" if red else ""
    )
