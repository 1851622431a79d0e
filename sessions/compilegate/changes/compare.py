"""Running a workload under two pin sets, and finding the pin behind each regression."""

from __future__ import annotations

import io
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from compilegate_runner.records import Record, Status

from ..envs.candidates import Move
from ..envs.git import git
from ..envs.lock_files import Lock
from ..envs.pins import Pin, anchor_wheels
from ..gate.outcomes import Outcome, outcomes_of
from ..gate.rules import break_signature, sites
from ..gate.worse import slower_to_compile, worse
from ..support.commands import CommandFailed
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, UsageError
from .workload import Case, Measured, OwnCode, Workload


@dataclass(frozen=True)
class Change:
    case: Case
    text: str
    replay: str = ""
    blame: str = ""


@dataclass
class Comparison:
    moved: Mapping[str, tuple[str, str]]
    packages: Mapping[str, tuple[str, str]]
    new: Measured
    regressions: list[Change] = field(default_factory=list)
    fixes: list[Change] = field(default_factory=list)
    graph_breaks: list[Change] = field(default_factory=list)
    still_failing: list[Change] = field(default_factory=list)
    slower: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def stage_side(workload: Workload, name: str, side: str) -> Path:
    """``side`` is a folder of pins, or a git ref whose ``pins`` folder is meant."""
    if Path(side).is_dir():
        return workload.stage(name, Path(side))
    root, archive = workload.project.root, workload.folder / f"{name}.tar"
    try:
        commit = git("rev-parse", "--verify", "--end-of-options", f"{side}^{{commit}}", cwd=root)
    except CommandFailed:
        raise UsageError(f"{side!r} is neither a folder of pins nor a git ref. Name one.") from None
    folder = workload.stage(name, None)
    if git("ls-tree", commit, "pins", cwd=root):
        git("archive", f"--output={archive}", commit, "pins", cwd=root)
        with tarfile.open(fileobj=io.BytesIO(archive.read_bytes())) as tar:
            tar.extractall(folder.parent, filter="data")
        archive.unlink()
        anchor_wheels(folder, root / "pins")
    return folder


def regression(before: Record, after: Record) -> str:
    """What got worse in a model or any of its probes; empty if nothing did."""
    old, reasons = outcomes_of([before]), []
    for check, now in outcomes_of([after]).items():
        # A probe that had nothing to try must pass, unless the model itself failed then.
        was = old.get(check, Outcome(Status.PASS) if before.status is Status.PASS else now)
        if found := worse(was, now):
            causes = [f"{now.status}: {cause}" for cause in now.causes[:1]]
            known = list(map(break_signature, was.breaks))
            reasons += [*causes, *found, *(() if causes else sites(now, known))]
    return "; ".join(reasons)


def record_of(measured: Measured, case: Case) -> Record:
    record = measured[case].records[case.model]
    if record.status is Status.INFRA_ERROR:
        raise UsageError(f"{case} could not be checked: {record.cause}")
    return record


def compare(workload: Workload, old: Path, new: Path) -> Comparison:
    pins = workload.pins(old).pins, workload.pins(new).pins
    moved = _differences(*({name: pin.label for name, pin in each.items()} for each in pins))
    packages = _differences(_versions(workload.lock(old)), _versions(workload.lock(new)))
    before, after = workload.run(old), workload.run(new)
    if before.keys() != after.keys():
        raise UsageError(
            "the two sides planned different runs. Pass --device, so that neither adapts."
        )
    regressed = {case: before[case] for case in _regressions(before, after)}
    blame = _blame(workload, old, pins[1], moved, regressed)
    return _sorted_into(Comparison(moved, packages, after), before, blame)


def compare_code(code: OwnCode, old: str, new: str) -> Comparison:
    """Each ref runs with its own code, table and pins."""
    commits = [code.repository.commit(ref) for ref in (old, new)]
    before, after = map(code.run, commits)
    versions = [
        {name: version for run in side.values() for name, version in run.versions.items()}
        for side in (before, after)
    ]
    common = {case: run for case, run in after.items() if case in before}
    if not common:
        raise UsageError(f"{old} and {new} have no model in common. Select others.")
    comparison = Comparison({}, _differences(*versions), common)
    comparison.notes += [f"only {old} has {case}" for case in before if case not in after]
    for case in (case for case in after if case not in before):
        if (added := record_of(after, case)).status is Status.PASS:
            comparison.notes.append(f"only {new} has {case}")
        else:
            comparison.regressions.append(
                Change(case, f"it is new, and {added.status}: {added.cause}")
            )
    ends = f"--good {commits[0].short} --bad {commits[1].short}"
    advice = f"to find the commit: compilegate bisect {ends} -- {shlex.join(code.words)}"
    return _sorted_into(comparison, before, dict.fromkeys(common, advice))


def _regressions(before: Measured, after: Measured) -> dict[Case, str]:
    texts = {case: regression(record_of(before, case), record_of(after, case)) for case in after}
    return {case: text for case, text in texts.items() if text}


def _sorted_into(comparison: Comparison, before: Measured, blame: Mapping[Case, str]) -> Comparison:
    after = comparison.new
    regressed = _regressions(before, after)
    for case in after:
        was, now = record_of(before, case), record_of(after, case)
        comparison.slower += (Change(case, text) for text in slower_to_compile(was, now))
        if case in regressed:
            comparison.regressions.append(
                Change(case, regressed[case], after[case].replay(case.model), blame[case])
            )
        elif was.status is not Status.PASS and now.status is Status.PASS:
            comparison.fixes.append(Change(case, f"it was {was.status}, and passes"))
        elif now.status is not Status.PASS:
            comparison.still_failing.append(
                Change(case, f"it was {was.status}, and is {now.status}")
            )
        counts = [
            each.counters.get("graph_breaks") for each in (was, now) if each.status is Status.PASS
        ]
        if len(set(counts)) == 2:
            comparison.graph_breaks.append(Change(case, f"from {counts[0]} to {counts[1]}"))
    return comparison


def _versions(locks: Mapping[str, Lock]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for lock in locks.values():
        for package, version in lock.versions().items():
            found.setdefault(package, set()).add(version)
    return {package: " and ".join(sorted(each)) for package, each in found.items()}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    pairs = {name: (old.get(name, "none"), new.get(name, "none")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _blame(
    workload: Workload,
    old: Path,
    new: Mapping[str, Pin],
    moved: Mapping[str, object],
    before: Measured,
) -> dict[Case, str]:
    groups: dict[str, list[Pin]] = {}
    for pin in (new[name] for name in moved if name in new):
        groups.setdefault(
            "torch" if pin.follows_torch and "torch" in moved else pin.name, []
        ).append(pin)
    if len(groups) < 2 or not before:
        alone = f"guilty pin: {next(iter(groups), '')} (no other moved)"
        return dict.fromkeys(
            before, alone if groups else "no pin moved: see the locks, or suspect a flaky model"
        )
    swaps = dict(_swaps(workload, old, groups, before))
    untried = [name for name in groups if name not in swaps]
    caveat = f"; {', '.join(untried)} cannot be installed alone" if untried else ""
    verdicts = {}
    for case in before:
        guilty = [
            name
            for name, after in swaps.items()
            if regression(record_of(before, case), record_of(after, case))
        ]
        if len(guilty) == 1:
            verdicts[case] = f"guilty pin: {guilty[0]} (it regresses with that alone){caveat}"
        else:
            found = (
                f"each of {', '.join(guilty)} causes it" if guilty else "no single pin causes it"
            )
            verdicts[case] = f"ambiguous: {found}{caveat}"
    return verdicts


def _swaps(
    workload: Workload, old: Path, groups: Mapping[str, list[Pin]], regressed: Measured
) -> Iterator[tuple[str, Measured]]:
    for name, pins in groups.items():
        notice(f"running the regressed models with only {name} moved")
        try:
            yield (
                name,
                workload.run(workload.stage(f"only-{name}", old, Move(tuple(pins))), regressed),
            )
        except CompilegateError as error:
            notice(f"{name} cannot be moved alone: {one_line(str(error))[:300]}")
