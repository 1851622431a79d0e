"""Findings about single models, and the verdict that they add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class Kind(StrEnum):
    """What to do about a finding, the most pressing first."""

    FAILED = "failed"
    INFRASTRUCTURE = "infrastructure"  # this and the next are told from FAILED only by a report
    ON_BASE = "on base"
    INCONCLUSIVE = "inconclusive"
    STALE = "stale"
    QUARANTINED = "quarantined"
    KNOWN = "known"
    NOT_RUN = "not run"
    PASSED = "passed"

    @cached_property
    def rank(self) -> int:
        return list(Kind).index(self)


def most_pressing(kinds: Iterable[tuple[_Key, Kind]]) -> dict[_Key, Kind]:
    """One kind for each key, so that a model counts once however many of its probes fail."""
    worst: dict[_Key, Kind] = {}
    for key, kind in kinds:
        if key not in worst or kind.rank < worst[key].rank:
            worst[key] = kind
    return worst


@dataclass(frozen=True, slots=True)
class Finding:
    """``ungated`` says that nothing holds a passing model's counts, or a known failure's size."""

    name: str
    kind: Kind
    word: str
    status: str
    details: tuple[str, ...] = ()
    probe: str = ""
    ungated: bool = False

    @property
    def label(self) -> str:
        """The status, unless that is ``pass`` and the trouble lies elsewhere."""
        if self.status != "pass" or self.kind is Kind.PASSED:
            return self.status
        if self.word == "MISSING_EXPECTED":
            return "ungated"
        return {Kind.STALE: "improved", Kind.INCONCLUSIVE: "in doubt"}.get(self.kind, "regressed")


@dataclass(frozen=True)
class Verdict:
    """``exit_code`` is 0 or 1. ``word`` is green, partial, inconclusive or red."""

    findings: tuple[Finding, ...]
    strict: bool = False
    unmatched: tuple[str, ...] = ()

    def of_kind(self, kind: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind is kind]

    @property
    def counts(self) -> Counter[Kind]:
        return Counter(most_pressing((each.name, each.kind) for each in self.findings).values())

    @property
    def planned(self) -> int:
        return sum(not finding.probe for finding in self.findings)

    @property
    def compared(self) -> int:
        return sum(
            finding.status in ("pass", "fail_accuracy") and finding.kind is not Kind.KNOWN
            for finding in self.findings
            if not finding.probe
        )

    @property
    def ungated(self) -> int:
        return sum(finding.ungated and finding.status == "pass" for finding in self.findings)

    @property
    def word(self) -> str:
        kinds = Counter(finding.kind for finding in self.findings)
        nothing_ran = kinds[Kind.NOT_RUN] == len(self.findings)
        untidy = kinds[Kind.STALE] or self.unmatched
        if kinds[Kind.FAILED] or nothing_ran or (self.strict and untidy):
            return "red"
        if kinds[Kind.INCONCLUSIVE]:
            return "inconclusive"
        return "partial" if kinds[Kind.NOT_RUN] else "green"

    @property
    def exit_code(self) -> int:
        return int(self.word == "red" or (self.strict and self.word == "inconclusive"))
