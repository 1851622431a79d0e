"""One model's baseline rows: which of them applies, and the fewest changes that update them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compilegate_runner.records import Status

from .outcomes import Outcome
from .scope import Scope


class Rule(NamedTuple):
    scope: Scope
    outcome: Outcome


def winner(rules: Iterable[Rule], scope: Scope) -> Rule | None:
    """The narrowest rule that reaches a scope; then one that is not borrowed; then the last."""
    return max(
        reversed([rule for rule in rules if rule.scope.reaches(scope)]),
        key=lambda rule: (rule.scope.specificity, rule.scope.covers(scope)),
        default=None,
    )


def revise(
    rules: Sequence[Rule],
    news: Mapping[Scope, Outcome],
    measured: Sequence[Scope],
    inherited: Sequence[Sequence[Rule]] = (),
) -> list[Rule]:
    """One model's rules, changed so that each scope in ``news`` gets its outcome.

    Every other measured scope keeps what it had. A passing row widens only along the axes on
    which measurements agreed; a failure never widens, so it excuses nothing that was not seen.
    """

    def outcome(candidate: Sequence[Rule], scope: Scope) -> Outcome | None:
        """A borrowed row does not count, so that a measured scope gets one of its own."""
        found = (winner(layer, scope) for layer in (candidate, *reversed(inherited)))
        rule = next(filter(None, found), None)
        return rule.outcome if rule and rule.scope.covers(scope) else None

    truth = {scope: outcome(rules, scope) for scope in (*measured, *news)}

    def holds(candidate: Sequence[Rule]) -> bool:
        """A scope whose turn is yet to come may have its old outcome or its new one."""
        return len({rule.scope for rule in candidate}) == len(candidate) and all(
            outcome(candidate, scope) in (each, news.get(scope, each))
            for scope, each in truth.items()
        )

    rules = list(rules)
    for scope, new in sorted(news.items()):
        truth[scope] = new
        if outcome(rules, scope) == new:
            continue
        others = [rule for rule in rules if rule.scope != scope]
        options = _generalisations(others, scope, new) if new.status is Status.PASS else ()
        rules = next((each for each in options if holds(each)), [*others, Rule(scope, new)])
        # An exact row that now repeats a wider one says nothing.
        for rule in [each for each in rules if each.scope in truth and each.outcome == new]:
            fewer = [each for each in rules if each != rule]
            rules = fewer if holds(fewer) else rules
    return rules


def _generalisations(rules: list[Rule], scope: Scope, new: Outcome) -> Iterator[list[Rule]]:
    """Ways to give a scope its outcome without a new line: none needed, an edit, or a widening."""
    yield rules
    covering = winner([rule for rule in rules if rule.scope.covers(scope)], scope)
    for index, rule in enumerate(rules):
        if rule == covering and rule.outcome.status is Status.PASS:
            yield [*rules[:index], Rule(rule.scope, new), *rules[index + 1 :]]
    for index, rule in enumerate(rules):
        if rule.outcome == new and covering is None:
            yield [*rules[:index], Rule(rule.scope.widened_to(scope), new), *rules[index + 1 :]]
