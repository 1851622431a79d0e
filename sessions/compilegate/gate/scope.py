"""Scopes, which of a model's rows applies in one, and the fewest changes that update its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from compilegate_runner.records import Status

from .checks import Check

ANY = "*"
AXES = ("device", "backend", "mode", "dtype", "options")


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

    def widened_to(self, other: Scope) -> Scope:
        return Scope(*(a if a == b else ANY for a, b in zip(self, other, strict=True)))


class Row(NamedTuple):
    scope: Scope
    check: Check


def winner(rows: Iterable[Row], scope: Scope) -> Row | None:
    """The narrowest row that covers a scope, and of equals the last."""
    return max(
        reversed([row for row in rows if row.scope.covers(scope)]),
        key=lambda row: row.scope.specificity,
        default=None,
    )


def revise(
    rows: Sequence[Row],
    news: Mapping[Scope, Check],
    measured: Sequence[Scope],
    inherited: Sequence[Sequence[Row]] = (),
) -> list[Row]:
    """One model's rows, changed so that each scope in ``news`` gets its outcome.

    Every other measured scope keeps what it had. A passing row widens only along the axes on
    which measurements agreed; a failure never widens, so it excuses nothing that was not seen.
    """

    def outcome(candidate: Sequence[Row], scope: Scope) -> Check | None:
        found = (winner(layer, scope) for layer in (candidate, *reversed(inherited)))
        row = next(filter(None, found), None)
        return row.check if row else None

    # What other options showed says nothing of a plain run, even of one that was never measured.
    plain = (replace(scope, options="plain") for scope in (*measured, *news))
    truth = {scope: outcome(rows, scope) for scope in (*measured, *news, *plain)}

    def holds(candidate: Sequence[Row]) -> bool:
        """A scope whose turn is yet to come may have its old outcome or its new one."""
        return len({row.scope for row in candidate}) == len(candidate) and all(
            outcome(candidate, scope) in (old, news.get(scope, old)) for scope, old in truth.items()
        )

    rows = list(rows)
    for scope, new in sorted(news.items()):
        truth[scope] = new
        if outcome(rows, scope) == new:
            continue
        others = [row for row in rows if row.scope != scope]
        options = _generalisations(others, scope, new) if new.status is Status.PASS else ()
        rows = next((option for option in options if holds(option)), [*others, Row(scope, new)])
        # An exact row that now repeats a wider one says nothing.
        for row in [row for row in rows if row.scope in truth and row.check == new]:
            fewer = [other for other in rows if other != row]
            rows = fewer if holds(fewer) else rows
    return rows


def _generalisations(rows: list[Row], scope: Scope, new: Check) -> Iterator[list[Row]]:
    """Ways to give a scope its outcome without a new line: none needed, an edit, or a widening."""
    yield rows
    covering = winner(rows, scope)
    for index, row in enumerate(rows):
        if row == covering and row.check.status is Status.PASS:
            yield [*rows[:index], Row(row.scope, new), *rows[index + 1 :]]
    for index, row in enumerate(rows):
        if row.check == new and covering is None:
            yield [*rows[:index], Row(row.scope.widened_to(scope), new), *rows[index + 1 :]]
