"""Find the first bad release or commit of a pin, or of this repository.

After --, say what to run, as for compare. Exits 1 if several candidates remain.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.records import Status

from ..catalog.project import load_project
from ..comparing.comparison import Checks, regressions
from ..comparing.workload import Measured, OwnCode, Workload, parse_workload
from ..envs import candidates
from ..gate.worse import default_margin
from ..store import history
from ..store.history import USUAL_STORE, Case, Commit, Entry, status_of
from ..support.console import notice, one_line, say
from ..support.errors import CompilegateError, ToolError, UsageError, unknown

Side = dict[Case, Entry]  # what one release or commit gave

EXAMPLES = (
    "torch --good 2.13.0 --bad 2.14.1 -- custom --only models.py:tiny",
    "--good HEAD~20 -- cpu_inductor_mine",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pin", nargs="?", help="such as torch or timm (default: this repository's own commits)")
    add("--good", default="", help="a release or commit that passes (default: the pin)")
    add("--bad", default="", help="one that fails (default: the pin, or HEAD)")
    add(
        "--store",
        type=Path,
        metavar="DIR",
        help=f"the history to take results from ({USUAL_STORE})",
    )


def run(pin: str | None, good: str, bad: str, store: Path | None, rest: Sequence[str] = ()) -> int:
    project = load_project()
    if pin:
        return _bisect_pin(
            parse_workload(project, rest, "bisect", takes_python=True), pin, good, bad
        )
    if not good:
        raise UsageError("name a pin to bisect, or pass --good with a commit of this repository.")
    code = OwnCode.of(project, rest, "bisect")
    steps = code.repository.commits(f"{good}..{bad}")
    if len(steps) < 2:
        raise UsageError(f"both ends are {steps[0].short}. Pass an earlier --good.")
    names = [f"{commit.id} ({one_line(commit.subject)})" for commit in steps]

    def fresh(index: int, only: Side | None) -> Side:
        return _side(code.run(steps[index], only))

    def stored_or_fresh(index: int, only: Side | None) -> Side:
        folder = store or project.root / USUAL_STORE
        return _stored(code, folder, steps[index], only) or fresh(index, only)

    with suppress(_Incomparable):
        return _narrow("commit", names, stored_or_fresh)
    notice("the history's figures cannot be compared with this machine's, so the commits run again")
    return _narrow("commit", names, fresh)


class _Incomparable(Exception):
    """Costs and times come from more than one machine, or one of them is missing."""


def search(count: int, is_bad: Callable[[int], bool | None]) -> list[int]:
    """The first of ``count`` is good and the last bad; None says that one cannot be tried.

    Returns those that may be the first bad one: several, if untried ones stand in the way.
    """
    good, bad, skipped = 0, count - 1, set()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = untried[len(untried) // 2]
        outcome = is_bad(middle)
        if outcome is None:
            skipped.add(middle)
        elif outcome:
            bad = middle
        else:
            good = middle
    return list(range(good + 1, bad + 1))


def _bisect_pin(workload: Workload, name: str, good: str, bad: str) -> int:
    pins = workload.pins()
    if name not in pins.pins:
        raise unknown("pin", name, pins.pins, f"the pins of {', '.join(workload.suites)}")
    if workload.user.python and not pins[name].checkout:
        raise UsageError(f"--python has its own {name}, which cannot be moved. Drop --python.")
    ends = [
        candidates.moved_to(pins[name], end, pins.build) if end else pins[name]
        for end in (good, bad)
    ]
    if ends[0].label == ends[1].label:
        raise UsageError(f"both ends are {ends[0].label}. Pass --good, --bad or both.")
    steps = candidates.between(ends[0], ends[1], pins.build)

    def side(index: int, only: Side | None) -> Side:
        pin = steps[index]
        notice(f"trying {name} {pin.label}")
        staged = workload.stage(pin.label, None, candidates.with_tied(pin, pins))
        return _side(workload.run(staged, only))

    return _narrow(name, [pin.version or pin.commit for pin in steps], side)


def _side(measured: Measured) -> Side:
    runs = {results.run_id: results for results in measured.values()}
    entries = {key: history.entry_of(results, Commit("", 0, "")) for key, results in runs.items()}
    return {case: entries[results.run_id] for case, results in measured.items()}


def _stored(code: OwnCode, store: Path, commit: Commit, only: Side | None) -> Side:
    """The whole selection; or, from any stored run, the same checks as ``only`` has."""
    if only is None:
        side = {case: entry for entry in code.stored(store, commit) for case in entry.cases}
    else:
        side = {
            case: entry
            for entry in history.entries(store, [commit.id])
            for case in entry.cases
            if case in only and _checked_alike(entry, only[case], case.model)
        }
    if not side or len(side) < len(only or ()):
        return {}
    notice(f"{commit.short} is in the history")
    return side


def _checked_alike(entry: Entry, wanted: Entry, model: str) -> bool:
    checks = entry.models.get(model)
    if entry.key != wanted.key or not checks:
        return False
    return checks.keys() == wanted.models[model].keys() or checks[""].status is not Status.PASS


def _checks(side: Side, case: Case) -> Checks:
    if case not in side or case.model not in side[case].models:
        raise ToolError(f"{case} is not there, or could not be checked. Run it alone to see why.")
    return side[case].models[case.model]


def _narrow(kind: str, names: Sequence[str], side: Callable[[int, Side | None], Side]) -> int:
    first, last = side(0, None), side(len(names) - 1, None)
    sides, good = {len(names) - 1: last}, _what_to_search_for(first, last)
    if not good:
        raise UsageError(
            f"nothing that passes at {names[0]} is worse at {names[-1]}. "
            "Check that the good end passes and the bad end fails."
        )

    def is_bad(index: int) -> bool | None:
        try:
            now = sides[index] = side(index, {case: first[case] for case in good})
            for case, checks in good.items():
                _require_comparable(first[case], now, case, checks)
            return any(regressions(case.model, good[case], _checks(now, case)) for case in good)
        except CompilegateError as error:
            say(f"stepped over {names[index]}: {one_line(str(error))[:200]}")
            return None

    found = search(len(names), is_bad)
    named = sides[found[-1]]
    for line in _describe(first, named, good):
        say(line)
    unsearched = [case for case in first if case in last and case not in good]
    if remaining := [*_describe(named, last, good), *_describe(first, last, unsearched)]:
        say("\n  ".join([f"Another regression remains at {names[-1]}:", *remaining]))
    if len(found) > 1:
        suspects = ", ".join(names[index] for index in found)
        say(f"The first bad {kind} is one of {suspects}: the others could not be run.")
        return 1
    say(f"The first bad {kind} is {names[found[0]]}")
    return 0


def _what_to_search_for(first: Side, last: Side) -> dict[Case, Checks]:
    """The good end's checks, with only those of their figures that the search goes by."""
    good = {case: _checks(first, case) for case in first if case in last}
    good = {case: checks for case, checks in good.items() if status_of(checks) is Status.PASS}
    # A cost drifts with every edit, so it is the reason to search only if nothing else is.
    for dropped in (("speed", "cost"), ("cost",), ()):
        worse = {}
        for case, checks in good.items():
            kept = _without(checks, *dropped)
            _require_comparable(first[case], last, case, kept)
            if regressions(case.model, kept, _checks(last, case)):
                worse[case] = kept
        if worse:
            return worse if dropped else _halfway(worse, last)
    return {}


def _without(checks: Checks, *figures: str) -> Checks:
    nothing: dict[str, Any] = dict.fromkeys(figures)
    return {probe: replace(check, **nothing) for probe, check in checks.items()}


def _require_comparable(reference: Entry, side: Side, case: Case, wanted: Checks) -> None:
    check, figures = _checks(side, case)[""], wanted[""].figures
    alike = side[case].machine == reference.machine and check.figures.keys() >= figures.keys()
    from_history = reference.commit.id or side[case].commit.id
    if figures and check.status is Status.PASS and from_history and not alike:
        raise _Incomparable


def _halfway(good: Mapping[Case, Checks], last: Side) -> dict[Case, Checks]:
    """The case whose cost rose most, with a cost that only the larger part of the rise exceeds."""
    costs = {case: (good[case][""].cost, _checks(last, case)[""].cost) for case in good}
    rises = {case: (now[1] / was[1], was) for case, (was, now) in costs.items() if was and now}
    worst = max(rises, key=lambda case: rises[case][0])
    rise, (metric, cost) = rises[worst]
    limit = round(cost * math.sqrt(rise) / (1 + default_margin(metric)))
    return {worst: {**good[worst], "": replace(good[worst][""], cost=(metric, limit))}}


def _describe(before: Side, after: Side, cases: Iterable[Case]) -> Iterator[str]:
    for case in cases:
        old = _checks(before, case)
        if before[case].machine != after[case].machine:
            old = _without(old, "speed", "cost")
        for finding in regressions(case.model, old, _checks(after, case)):
            yield one_line(f"{case}: {finding.label}: {'; '.join(finding.details)}")
