"""Merging the results of all shards, and setting them against a base and the history."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.records import Status, Trait

from ..gate.judge import Kind, against_base, note
from ..gate.scope import AXES
from ..gate.worse import better, beyond_noise, worse
from ..store import history
from ..store.results import Results
from ..support.errors import UsageError
from ..support.files import shown
from .report import Cell, Report

_QUARANTINE_DAYS = 30


class Shard(NamedTuple):
    config: str
    number: int
    pins: str = ""

    def __str__(self) -> str:
        return f"{self.config}-{self.number}" + (f" with {self.pins}" if self.pins else "")


def merge(
    runs: Mapping[Path, Results],
    base: Mapping[Path, Results] | None = None,
    planned: Sequence[Shard] = (),
    *,
    narrowed: bool = False,
    left_out: Sequence[str] = (),
) -> Report:
    """``narrowed`` says that the planned shards were meant to run only some of their models."""
    base = base or {}
    require_complete(base.values(), "a base")
    for run in base.values():
        if run.place.departure:
            raise UsageError(
                f"{run.label} is partial, so it cannot serve as a base: {run.place.departure}. "
                "Run it as its config has it."
            )
    _require_one_run(runs)
    _require_one_run(base)
    report, before = Report.of(runs), {_identity(cell): cell for cell in Report.of(base).cells}
    cells = [_against(cell, before.get(_identity(cell))) for cell in report.cells]
    whole = [run for run in runs.values() if narrowed or not (planned and run.place.narrowed)]
    # A workflow chooses a dashboard's tag just as it chooses its configs.
    meant = {
        csv
        for csv, run in runs.items()
        if narrowed or (run.options.chose("dashboard_tag") and len(run.place.overrides) == 1)
    }
    gaps = _departures(run for csv, run in runs.items() if csv not in meant)
    left_out = [*left_out, *_departures(runs[csv] for csv in meant)]
    notes = [*report.notes, *left_out, *gaps]
    if base and (alone := {run.key for run in runs.values()} - {run.key for run in base.values()}):
        notes.append(f"the base has no results for {', '.join(sorted(alone))}")
    return replace(
        report,
        cells=sorted(cells, key=lambda cell: (cell.column, cell.model)),
        missing=tuple(_missing(whole, planned)),
        gaps=gaps,
        left_out=left_out,
        notes=notes,
    )


def require_complete(runs: Iterable[Results], role: str) -> None:
    for run in runs:
        for record in run.models:
            if record.status in (Status.NOT_RUN, Status.UNFINISHED):
                raise UsageError(
                    f"{run.label} is partial, so it cannot serve as {role}: {record.name} is "
                    f"{record.status} ({record.cause or 'interrupted'}). "
                    "Run it whole, or select other models."
                )


def _require_one_run(runs: Mapping[Path, Results]) -> None:
    origins: dict[str, object] = {}
    seen: set[tuple[str, int, str]] = set()
    for path, run in runs.items():
        packages = {name: version for name, version in run.versions.items() if name != "python"}
        origin = (run.scope, packages, run.place.shards, run.commit)
        if origins.setdefault(run.key, origin) != origin:
            raise UsageError(
                f"{shown(path)} has another commit, or other versions, settings or shards than the "
                f"rest of {run.label}. It is from another run: leave it out, or run it again."
            )
        for model in run.records:
            if (run.key, run.place.shard, model) in seen:
                raise UsageError(
                    f"{model} is in {run.label} twice. Leave out {shown(path)} or its twin."
                )
            seen.add((run.key, run.place.shard, model))


def _identity(cell: Cell) -> tuple[str, str, str]:
    return cell.run.key if cell.run else "", cell.model, cell.finding.probe


def _against(cell: Cell, base: Cell | None) -> Cell:
    if not (base and base.check and cell.check):
        return cell
    finding = against_base(cell.finding, cell.check, base.check, base.finding)
    return replace(cell, finding=finding, changes=changes(base, cell))


def changes(before: Cell, after: Cell) -> tuple[str, ...]:
    """To be shown. A slower compile is never failed on."""
    old, new = before.check, after.check
    if not (old and new and before.record and after.record):
        return ()
    texts = [change.text for change in (*worse(old, new), *better(old, new))]
    was, now = (record.timings.get("compile", 0.0) for record in (before.record, after.record))
    if was and beyond_noise(was, now) and not after.finding.probe:
        warm = " with a warm cache" if new.seconds and not old.seconds else ""
        texts.append(f"compiling got slower: {was:.1f} s{warm}, then {now:.1f} s")
    return tuple(texts)


def _departures(runs: Iterable[Results]) -> list[str]:
    configs: dict[str, set[str]] = {}
    for run in runs:
        if run.place.departure:
            configs.setdefault(run.place.departure, set()).add(run.place.config or run.suite)
    return [f"{', '.join(sorted(names))}: {text}" for text, names in sorted(configs.items())]


def _missing(runs: list[Results], planned: Sequence[Shard]) -> Iterator[str]:
    """Unless the shards were listed, each result says how many its config has."""
    found: dict[Shard, list[Results]] = {}
    wanted = set(planned)
    for run in runs:
        place = run.place
        name = place.config or f"{run.suite} {run.scope}"
        found.setdefault(Shard(name, place.shard, place.pins), []).append(run)
        if not (planned or place.narrowed):
            numbers, sets = range(1, place.shards + 1), place.pin_sets or [place.pins]
            wanted.update(Shard(name, number, pins) for number in numbers for pins in sets)
    for shard in sorted(wanted):
        if shard not in found and (
            shard.pins or not any(there[:2] == shard[:2] for there in found)
        ):
            yield str(shard)
    for shard, present in sorted(found.items()):
        for name in sorted(
            {name for run in present for name in run.place.runs} - {run.name for run in present}
        ):
            yield f"{shard}, run {name}"


def with_flakes(report: Report, store: Path) -> Report:
    """Mark the failures of models that have passed at the very same commit.

    They stay failures: only a person puts a model into quarantine.
    """
    commits = {run.commit for run in report.runs if run.commit and not run.dirty}
    passes = {
        (entry.commit.id, entry.key, model, *sorted(entry.pins.items()))
        for entry in history.entries(store, commits)
        for model, checks in entry.models.items()
        if history.status_of(checks) is Status.PASS
    }

    def marked(cell: Cell) -> Cell:
        run, finding = cell.run, cell.finding
        if not run or run.dirty or cell.kind is not Kind.FAILED or finding.status == "pass":
            return cell
        pins = sorted(run.pin_labels.items())
        if finding.probe or (run.commit, history.series_key(run), cell.model, *pins) not in passes:
            return cell
        advice = _advice(cell.model, Status(finding.status), run)
        notes = note(f"flaky: it has also passed at {run.commit[:10]}"), note(advice)
        return replace(cell, finding=replace(finding, reasons=finding.reasons + notes))

    return replace(report, cells=list(map(marked, report.cells)))


def _advice(model: str, status: Status, run: Results) -> str:
    if not status.has(Trait.UNSTEADY):
        return f"quarantine does not excuse {status}"
    keys = {"model": model, "suite": run.suite, **dict(zip(AXES, run.scope, strict=True))}
    keys["reason"] = f"it both passed and failed at {run.commit[:10]}"
    pairs = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    expires = datetime.date.today() + datetime.timedelta(_QUARANTINE_DAYS)
    entry = ", ".join([*pairs, f"expires = {expires}"])
    return f"to excuse it, add a [[quarantine]] entry to quarantine.toml with: {entry}"
