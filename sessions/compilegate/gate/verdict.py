"""Findings about single models, and the verdict that they add up to."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    PASSED = "passed"
    STALE = "stale"
    KNOWN = "known"
    QUARANTINED = "quarantined"
    NOT_RUN = "not run"
    INCONCLUSIVE = "inconclusive"
    FAILED = "failed"


class Finding(NamedTuple):
    name: str
    kind: Kind
    word: str
    status: str
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """``exit_code`` is 0 or 1. ``word`` is green, partial, inconclusive or red."""

    findings: tuple[Finding, ...]
    strict: bool = False

    def of_kind(self, kind: Kind) -> list[Finding]:
        return [each for each in self.findings if each.kind is kind]

    @property
    def compared(self) -> int:
        return sum(
            each.status in ("pass", "fail_accuracy") and each.kind is not Kind.KNOWN
            for each in self.findings
        )

    @property
    def word(self) -> str:
        kinds = Counter(each.kind for each in self.findings)
        nothing_ran = kinds[Kind.NOT_RUN] == len(self.findings)
        if kinds[Kind.FAILED] or nothing_ran or (self.strict and kinds[Kind.STALE]):
            return "red"
        if kinds[Kind.INCONCLUSIVE]:
            return "inconclusive"
        return "partial" if kinds[Kind.NOT_RUN] else "green"

    @property
    def exit_code(self) -> int:
        return int(self.word == "red" or (self.strict and self.word == "inconclusive"))
