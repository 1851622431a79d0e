"""Two sides as one report, with the pin behind each regression."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from compilegate_runner.records import Status

from ..envs.candidates import Move
from ..envs.lock_files import Lock
from ..envs.pins import Pin
from ..gate.checks import Check
from ..gate.judge import Expected, Finding, Kind, against_base, judge, note
from ..reports.merge import changes
from ..reports.report import Cell, Report
from ..store.history import Case
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, ToolError, UsageError
from .workload import Measured, OwnCode, Workload

Checks = Mapping[str, Check]  # one model's, by probe
_NOTHING = Expected(counted=False)


def findings_beside(model: str, before: Checks, after: Checks) -> Iterator[Finding]:
    """The other side is a base, and nothing else is expected."""
    for probe, check in after.items():
        # A probe that had nothing to try must pass, unless the model itself failed then.
        passed = not before or before[""].status is Status.PASS
        base, name = before.get(probe, Check(Status.PASS) if passed else check), (model, probe)
        yield against_base(judge(name, check, _NOTHING), check, base, judge(name, base, _NOTHING))


def regressions(model: str, before: Checks, after: Checks) -> list[Finding]:
    return [found for found in findings_beside(model, before, after) if found.kind is Kind.FAILED]


def _checks(measured: Measured, case: Case) -> Checks:
    if case not in measured:
        return {}
    run, record = measured[case], measured[case].records[case.model]
    if record.status is Status.INFRA_ERROR:
        raise ToolError(f"{case} could not be checked: {record.cause}")
    return run.checks_by_model[case.model]


def _regressed(before: Measured, after: Measured, case: Case) -> bool:
    return bool(regressions(case.model, _checks(before, case), _checks(after, case)))


def compare_pins(workload: Workload, old: Path, new: Path) -> Report:
    pins = workload.pins(old).pins, workload.pins(new).pins
    moved = _differences(*({name: pin.label for name, pin in side.items()} for side in pins))
    packages = _differences(_versions(workload.lock(old)), _versions(workload.lock(new)))
    before, after = workload.run(old), workload.run(new)
    if before.keys() != after.keys():
        raise UsageError(
            "the two sides planned different runs. Pass --device, so that neither adapts."
        )
    regressed = {case: before[case] for case in after if _regressed(before, after, case)}
    report = _report(before, after, _blame(workload, old, pins[1], moved, regressed))
    lists = {"Pins": list(moved.values()), "Locked packages": list(packages.values())}
    return replace(report, lists=lists)


def compare_code(code: OwnCode, old: str, new: str) -> Report:
    """Each ref runs with its own code, table and pins."""
    commits = [code.repository.commit(ref) for ref in (old, new)]
    before, after = map(code.run, commits)
    if not before.keys() & after.keys():
        raise UsageError(f"{old} and {new} have no model in common. Select others.")
    versions = [
        {name: version for run in side.values() for name, version in run.versions.items()}
        for side in (before, after)
    ]
    ends = f"--good {commits[0].short} --bad {commits[1].short}"
    advice = f"to find the commit: compilegate bisect {ends} -- {shlex.join(code.words)}"
    lists = {
        f"Only in {old}": [str(case) for case in before if case not in after],
        f"Only in {new}": [str(case) for case in after if case not in before],
        "Locked packages": list(_differences(*versions).values()),
    }
    return replace(_report(before, after, dict.fromkeys(before, advice)), lists=lists)


def _report(before: Measured, after: Measured, blame: Mapping[Case, str]) -> Report:
    cells = []
    for case, run in after.items():
        for finding in findings_beside(case.model, _checks(before, case), _checks(after, case)):
            if finding.kind is Kind.FAILED and case in blame:
                finding = replace(finding, reasons=(*finding.reasons, note(blame[case])))
            cell = Cell(finding, run, f"{case.session}, {case.run}")
            cell = replace(cell, changes=changes(replace(cell, run=before.get(case)), cell))
            if finding.reasons or cell.changes or not finding.probe:
                cells.append(cell)
    runs = list({run.run_id: run for run in after.values()}.values())
    gaps = list(dict.fromkeys(run.place.adapted for run in runs if run.place.adapted))
    return Report(cells, runs, gaps=gaps, remark="; ".join(gaps))


def _versions(locks: Mapping[str, Lock]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for lock in locks.values():
        for package, version in lock.versions().items():
            found.setdefault(package, set()).add(version)
    return {package: " and ".join(sorted(versions)) for package, versions in found.items()}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    pairs = {name: (old.get(name, "none"), new.get(name, "none")) for name in sorted({*old, *new})}
    return {name: f"{name}: {was} -> {now}" for name, (was, now) in pairs.items() if was != now}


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
        guilty = [name for name, after in swaps.items() if _regressed(before, after, case)]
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
