"""A verdict, as the terminal shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..gate.verdict import Finding, Kind, Verdict
from ..store.results import Results
from ..support.console import one_line, table
from ..support.files import shown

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
            yield f"  {finding.word} {one_line(finding.name)}: {finding.label}"
            yield from (f"      {one_line(each)}" for each in finding.details)
            if kind in (Kind.FAILED, Kind.INCONCLUSIVE):
                yield from _pointers(finding, runs)
    if verdict.unmatched:
        yield "\nExpectations that match nothing (an error in strict mode):"
        yield from (f"  {one_line(problem)}" for problem in verdict.unmatched)
    absent = verdict.of_kind(Kind.NOT_RUN)
    for cause in dict.fromkeys(each.details for each in absent):
        yield f"\nNot run ({one_line(' '.join(cause))}):"
        yield "  " + ", ".join(one_line(each.name) for each in absent if each.details == cause)


def _pointers(finding: Finding, runs: Mapping[Path, Results]) -> Iterator[str]:
    for path, run in runs.items():
        if record := run.records.get(finding.name):
            if record.log:
                yield f"      log: {shown(path.parent / record.log)}"
            if replay := run.replay(finding.name, finding.probe):
                yield f"      replay: {replay}"
            if triage := run.triage(finding.name, finding.probe):
                yield f"      triage: {triage}"


def totals(verdicts: Mapping[str, Verdict]) -> str:
    rows: list[list[object]] = [["run", "planned", "compared", "failed", "known", "not run"]]
    for name, verdict in verdicts.items():
        kinds = verdict.counts
        failed, absent = kinds[Kind.FAILED], kinds[Kind.NOT_RUN]
        known = kinds[Kind.KNOWN] + kinds[Kind.QUARANTINED]
        rows.append([name, verdict.planned, verdict.compared, failed, known, absent])
    return table(rows)


def conclusion(verdicts: Mapping[str, Verdict], remark: str = "", lost: Sequence[str] = ()) -> str:
    """The last line."""
    words = {name: verdict.word for name, verdict in verdicts.items()}
    word = "red" if lost else min(words.values(), key=_WORST_FIRST.index, default="red")
    whole = Verdict(tuple(finding for each in verdicts.values() for finding in each.findings))
    kinds = sum((verdict.counts for verdict in verdicts.values()), Counter[Kind]())
    counts = {
        "failed": kinds[Kind.FAILED],
        "stale": kinds[Kind.STALE],
        "inconclusive": kinds[Kind.INCONCLUSIVE],
        "not run": kinds[Kind.NOT_RUN],
        "excused": kinds[Kind.KNOWN] + kinds[Kind.QUARANTINED],
        "unmatched": len({problem for each in verdicts.values() for problem in each.unmatched}),
    }
    red = [name for name in words if words[name] == "red" and len(words) > 1]
    noted = sum(bool(finding.details) for finding in whole.of_kind(Kind.PASSED))
    return "".join(
        [
            f"{word.upper()}: {whole.compared} of {whole.planned} compared",
            *(f", {count} {label}" for label, count in counts.items() if count),
            f" (in {', '.join(red)})" if red else "",
            f" ({remark})" if remark else "",
            f"; {whole.ungated} ungated" if whole.ungated else "",
            f"; {noted} with a note" if noted else "",
            f"; did not run with {', '.join(lost)}" if lost else "",
        ]
    )
