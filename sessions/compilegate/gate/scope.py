"""The coordinates by which baselines and quarantine apply to a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

ANY = "*"
AXES = ("device", "backend", "mode", "dtype", "options")
# A run with one of these has rows of its own, and until then borrows those without the word.
_REFINEMENTS = ("avx2", "avx512", "no_cudagraphs")


@dataclass(frozen=True, order=True)
class Scope:
    device: str = ANY
    backend: str = ANY
    mode: str = ANY
    dtype: str = ANY
    options: str = ANY

    def __iter__(self) -> Iterator[str]:
        return iter((self.device, self.backend, self.mode, self.dtype, self.options))

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def specificity(self) -> int:
        return sum(word != ANY for word in self)

    def covers(self, other: Scope) -> bool:
        return all(mine in (ANY, theirs) for mine, theirs in zip(self, other, strict=True))

    def reaches(self, other: Scope) -> bool:
        """Does it cover the other scope, or the one that the other borrows from?"""
        words = [word for word in other.options.split("+") if word not in _REFINEMENTS]
        return self.covers(other) or self.covers(replace(other, options="+".join(words) or "plain"))

    def widened_to(self, other: Scope) -> Scope:
        return Scope(*(a if a == b else ANY for a, b in zip(self, other, strict=True)))
