"""Narrowing a pin to its first bad release or commit."""

from __future__ import annotations

from collections.abc import Callable

from compilegate_runner.records import Status

from ..envs.pins import Pin
from ..support.console import notice, one_line, say
from ..support.errors import UsageError, unknown
from . import candidates
from .compare import record_of, regression
from .workload import Measured, Workload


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


def bisect(workload: Workload, name: str, good: str, bad: str) -> int:
    pins = workload.pins()
    if name not in pins:
        raise unknown("pin", name, pins, f"the pins of {', '.join(workload.suites)}")
    ends = [candidates.moved_to(pins[name], each) if each else pins[name] for each in (good, bad)]
    if ends[0].label == ends[1].label:
        raise UsageError(f"both ends are {ends[0].label}. Pass --good, --bad or both.")
    steps = candidates.between(*ends)

    def run(pin: Pin, only: Measured | None = None) -> Measured:
        notice(f"trying {name} {pin.label}")
        return workload.run(workload.stage(pin.label, None, candidates.with_tied(pin, pins)), only)

    first, last = run(steps[0]), run(steps[-1])
    causes = {
        case: regression(record_of(first, case), record_of(last, case))
        for case in first
        if record_of(first, case).status is Status.PASS
    }
    regressed = {case: first[case] for case, cause in causes.items() if cause}
    if not regressed:
        raise UsageError(
            f"nothing that passes at {steps[0].label} is worse at {steps[-1].label}. "
            "Check that the good end passes and the bad end fails."
        )

    def is_bad(index: int) -> bool | None:
        try:
            now = run(steps[index], regressed)
            return any(regression(record_of(first, case), record_of(now, case)) for case in now)
        except UsageError as error:
            say(f"stepped over {steps[index].label}: {one_line(str(error))[:200]}")
            return None

    found = [steps[each].version or steps[each].commit for each in search(len(steps), is_bad)]
    for case in regressed:
        say(f"{one_line(str(case))}: {one_line(causes[case])}")
    if len(found) > 1:
        say(
            f"The first bad {name} is one of {', '.join(found)}: the others could not be installed."
        )
        return 1
    say(f"The first bad {name} is {found[0]}")
    return 0
