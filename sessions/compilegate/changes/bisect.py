"""Narrowing a pin, or the repository itself, to its first bad release or commit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from compilegate_runner.records import Record, Status

from ..envs import candidates
from ..gate.targets import default_margin
from ..support.console import notice, one_line, say
from ..support.errors import CompilegateError, UsageError, unknown
from .compare import record_of, regression
from .workload import Measured, OwnCode, Workload


def search(count: int, is_bad: Callable[[int], bool | None]) -> list[int]:
    """The first of ``count`` is good and the last bad; None says that one cannot be tried.

    Returns those that may be the first bad one: several, if untried ones stand in the way.
    """
    good, bad, skipped = 0, count - 1, set()
    while untried := [each for each in range(good + 1, bad) if each not in skipped]:
        middle = untried[len(untried) // 2]
        outcome = is_bad(middle)
        if outcome is None:
            skipped.add(middle)
        elif outcome:
            bad = middle
        else:
            good = middle
    return list(range(good + 1, bad + 1))


def bisect_pin(workload: Workload, name: str, good: str, bad: str) -> int:
    pins = workload.pins()
    if name not in pins.pins:
        raise unknown("pin", name, pins.pins, f"the pins of {', '.join(workload.suites)}")
    ends = [
        candidates.moved_to(pins[name], each, pins.build) if each else pins[name]
        for each in (good, bad)
    ]
    if ends[0].label == ends[1].label:
        raise UsageError(f"both ends are {ends[0].label}. Pass --good, --bad or both.")
    steps = candidates.between(ends[0], ends[1], pins.build)

    def run(index: int, only: Measured | None) -> Measured:
        pin = steps[index]
        notice(f"trying {name} {pin.label}")
        return workload.run(workload.stage(pin.label, None, candidates.with_tied(pin, pins)), only)

    return _narrow(name, [pin.version or pin.commit for pin in steps], run)


def bisect_commits(code: OwnCode, good: str, bad: str) -> int:
    if not good:
        raise UsageError("name a pin to bisect, or pass --good with a commit of this repository.")
    steps = code.repository.commits(f"{good}..{bad}")
    if len(steps) < 2:
        raise UsageError(f"both ends are {steps[0].short}. Pass an earlier --good.")
    names = [f"{each.id} ({one_line(each.subject)})" for each in steps]
    return _narrow("commit", names, lambda index, only: code.run(steps[index], only))


def _narrow(
    kind: str, names: Sequence[str], run: Callable[[int, Measured | None], Measured]
) -> int:
    first, last = run(0, None), run(len(names) - 1, None)
    passing = [case for case in first if record_of(first, case).status is Status.PASS]
    ends = {
        case: (record_of(first, case), record_of(last, case)) for case in passing if case in last
    }
    causes = {case: cause for case in ends if (cause := regression(*ends[case]))}
    if not causes:
        raise UsageError(
            f"nothing that passes at {names[0]} is worse at {names[-1]}. "
            "Check that the good end passes and the bad end fails."
        )
    # A cost drifts with every edit, so it is the reason to search only if nothing else is.
    broken = [case for case in causes if regression(*map(_without_cost, ends[case]))]
    good = {case: _without_cost(ends[case][0]) for case in broken}
    if not broken:
        worst = max(causes, key=lambda case: _cost(ends[case][1]) / _cost(ends[case][0]))
        good = {worst: _halfway(*ends[worst])}

    def is_bad(index: int) -> bool | None:
        try:
            now = run(index, {case: first[case] for case in good})
            for case in good.keys() - now.keys():
                raise UsageError(f"it has no {case}")
            return any(regression(good[case], record_of(now, case)) for case in good)
        except CompilegateError as error:
            say(f"stepped over {names[index]}: {one_line(str(error))[:200]}")
            return None

    found = [names[each] for each in search(len(names), is_bad)]
    for case in good:
        say(f"{one_line(str(case))}: {one_line(causes[case])}")
    if len(found) > 1:
        say(f"The first bad {kind} is one of {', '.join(found)}: the others could not be run.")
        return 1
    say(f"The first bad {kind} is {found[0]}")
    return 0


def _cost(record: Record) -> int:
    return int(min(record.measurements["counts"]))


def _without_cost(record: Record) -> Record:
    found = record.measurements
    return replace(record, measurements={key: found[key] for key in found if key != "metric"})


def _halfway(good: Record, bad: Record) -> Record:
    """The good record, with a cost that only the larger part of the rise exceeds."""
    limit = math.sqrt(_cost(good) * _cost(bad)) / (1 + default_margin("cost"))
    return replace(good, measurements={**good.measurements, "counts": [limit]})
