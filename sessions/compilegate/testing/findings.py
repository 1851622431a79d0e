"""A failed assertion's findings: each cause once, in words that can be pasted to excuse it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from compilegate_runner.protocol import SCRIPT
from compilegate_runner.records import Cause, Record, Site, Status

from ..gate.worse import MOST_GROWTH, MOST_GROWTH_ON_NEW_VALUES, times_off
from ..support.errors import UsageError

_EXCUSE = re.compile(
    r"(?P<name>.+?) \((?P<count>\d+) in all(?:, (?P<error>[\d.e+-]+|inf) times off)?\)"
)
_SHOWN_SITES = 10


@dataclass(frozen=True)
class Extent:
    """How many results are wrong, and by how many times its bound the worst one is off."""

    count: int
    error: float | None = None

    def exceeds(self, known: Extent) -> bool:
        grew = self.error is not None and self.error > MOST_GROWTH * (known.error or 0)
        return grew or self.count > known.count

    def __str__(self) -> str:
        error = "" if self.error is None else f", {self.error:.2g} times off"
        return f"({self.count} in all{error})"


@dataclass(frozen=True)
class Finding:
    name: str
    extent: Extent
    lines: tuple[str, ...]


def findings_of(records: Iterable[Record]) -> Iterator[Finding]:
    groups: dict[tuple[str, ...], list[tuple[str, Cause]]] = {}
    for record in records:
        example = record.without_probes()
        own = {cause.tensor or cause.kind: cause for cause in example.causes}
        for part in (example, *record.probes):
            for cause in part.causes:
                repeats = _repeats(cause, own.get(cause.tensor or cause.kind))
                if (repeats or (own and cause.probe == "layers")) and cause.probe not in (
                    "",
                    SCRIPT,
                ):
                    continue
                status = cause.status or part.status
                # One exception is one fault, whichever probes meet it.
                where = cause.place if cause.kind == "exception" else cause.probe
                key = (status, cause.kind, cause.exception, where)
                guards = part.failed_guards[:1] if status == Status.FELL_BACK else ()
                breaks = part.breaks[:1] if status == Status.NO_GRAPH else ()
                why = "".join([*map(_recompile, guards), *map(_graph_break, breaks)])
                groups.setdefault(key, []).append((why, cause))
    for (status, *_), members in groups.items():
        causes = list({_where(cause): cause for _, cause in members[::-1]}.values())[::-1]
        yield _finding(status, members[0][1], causes, members[0][0])


def broken_budgets(records: Sequence[Record], budgets: Mapping[str, int]) -> Iterator[Finding]:
    """They hold for the example and for the script, whether or not the values do."""
    for metric, limit in budgets.items():
        parts = [part for record in records for part in (record, *record.probes)]
        worst = max(parts, key=lambda part: part.counters.get(metric, 0))
        if (count := worst.counters.get(metric, 0)) > limit:
            words, sites = "graph breaks", map(_graph_break, worst.breaks)
            if metric == "recompiles":
                words, sites = metric, map(_recompile, worst.failed_guards)
            lines = (f"{count} {words}, over the budget of {limit}", *list(sites)[:_SHOWN_SITES])
            yield Finding(words, Extent(count), lines)


def excuses_of(known: Iterable[str]) -> dict[str, Extent]:
    excuses = {}
    for words in known:
        found = _EXCUSE.fullmatch(" ".join(words.split())) if isinstance(words, str) else None
        if not found:
            raise UsageError(f"known has {words!r}. Paste the words that the failure printed.")
        error = float(found["error"]) if found["error"] else None
        excuses[found["name"]] = Extent(int(found["count"]), error)
    return excuses


def unexcused(findings: Sequence[Finding], excuses: Mapping[str, Extent]) -> Iterator[str]:
    """The lines of the failure. An excuse for what is gone is one, or it would hide a return."""
    for finding in findings:
        known = excuses.get(finding.name)
        if known is None or finding.extent.exceeds(known):
            first, *rest = finding.lines
            rest += [f"it is worse than known says {known}"] if known else []
            rest.append(f"to excuse it: known={f'{finding.name} {finding.extent}'!r}")
            yield from (first, *(f"    {line}" for line in rest))
    for name in sorted(excuses.keys() - {finding.name for finding in findings}):
        yield f"the known finding {name!r} is gone. Remove it from known."


def _repeats(cause: Cause, examples: Cause | None) -> bool:
    """Other inputs make more or less of one fault, but not many times as much."""
    if examples is None or examples.kind != cause.kind:
        return False
    if cause.kind != "value":
        return True
    return times_off(cause) <= MOST_GROWTH_ON_NEW_VALUES * times_off(examples)


def _where(cause: Cause) -> tuple[str, ...]:
    return cause.probe, cause.variant, cause.tensor


def _finding(status: str, first: Cause, causes: Sequence[Cause], why: str) -> Finding:
    counts = {
        "tensor": len({cause.tensor for cause in causes}) - 1,
        "variant": len({(cause.probe, cause.variant) for cause in causes}) - 1,
    }
    others = [f"{n} other {word}{'s' if n > 1 else ''}" for word, n in counts.items() if n]
    also = f"also in {' and '.join(others)}" if others else ""
    lines = (f"{status}: {first}", first.sample, first.source and f"at {first.source}", why, also)
    what = [first.exception, first.tensor, first.kind if first.kind == "not finite" else ""]
    name = ", ".join(filter(None, [first.probe or "example", status, *what]))
    errors = [times_off(c) for c in causes if c.error is not None]
    extent = Extent(len(causes), max(errors, default=None))
    return Finding(name, extent, tuple(filter(None, lines)))


def _graph_break(site: Site) -> str:
    return f"graph break at {site}"


def _recompile(site: Site) -> str:
    return f"recompile at {site}"
