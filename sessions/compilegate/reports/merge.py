"""Merging the results of all shards, and setting them against those of a base."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.records import Status

from ..gate.outcomes import outcomes_of
from ..gate.rules import break_signature, sites
from ..gate.verdict import Finding, Kind
from ..gate.worse import better, slower_to_compile, worse
from ..store.results import Results
from ..support.errors import UsageError
from ..support.files import shown
from .report import Cell, Report, column_of

_INFRASTRUCTURE = (Status.INFRA_ERROR, Status.UNFINISHED, "missing")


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
        if departure := _departure(run):
            raise UsageError(
                f"{column_of(run)} is partial, so it cannot serve as a base: {departure}. "
                "Run it as its config has it."
            )
    before = {_identity(cell): cell for cell in _cells(base)}
    cells = [_against(cell, before.get(_identity(cell))) for cell in _cells(runs)]
    whole = [run for run in runs.values() if narrowed or not (planned and run.place.narrowed)]
    notes = [*left_out, *_notes(list(runs.values()))]
    if base and (alone := {run.key for run in runs.values()} - {run.key for run in base.values()}):
        notes.append(f"the base has no results for {', '.join(sorted(alone))}")
    return Report(
        tuple(runs.values()),
        tuple(sorted(cells, key=lambda cell: (cell.column, cell.model, cell.run.place.shard))),
        tuple(_missing(whole, planned)),
        tuple(notes),
        partial=any(map(_departure, runs.values())),
        left_out=bool(left_out),
    )


def require_complete(runs: Iterable[Results], role: str) -> None:
    for run in runs:
        for record in run.models:
            if record.status in (Status.NOT_RUN, Status.UNFINISHED):
                raise UsageError(
                    f"{column_of(run)} is partial, so it cannot serve as {role}: {record.name} is "
                    f"{record.status} ({record.cause or 'interrupted'}). "
                    "Run it whole, or select other models."
                )


def _identity(cell: Cell) -> tuple[str, str, str]:
    return cell.run.key, cell.model, cell.finding.probe


def _cells(runs: Mapping[Path, Results]) -> Iterator[Cell]:
    origins: dict[str, object] = {}
    seen = set()
    for path, run in runs.items():
        column, records = column_of(run), run.records
        packages = {name: version for name, version in run.versions.items() if name != "python"}
        origin = (run.scope, packages, run.place.shards, run.commit)
        if origins.setdefault(run.key, origin) != origin:
            raise UsageError(
                f"{shown(path)} has another commit, or other versions, settings or shards than the "
                f"rest of {column}. It is from another run: leave it out, or run it again."
            )
        nothing_ran = all(record.status is Status.NOT_RUN for record in run.models)
        for finding in run.verdict().findings:
            if nothing_ran or (finding.kind is Kind.FAILED and finding.status in _INFRASTRUCTURE):
                finding = replace(finding, kind=Kind.INFRASTRUCTURE)
            record = records.get(finding.name)
            log = path.parent / record.log if record and record.log else None
            cell = Cell(run, column, finding, record, log)
            if (key := (*_identity(cell), run.place.shard)) in seen:
                raise UsageError(
                    f"{finding.name} is in {column} twice. Leave out {shown(path)} or its twin."
                )
            seen.add(key)
            yield cell


def _against(cell: Cell, base: Cell | None) -> Cell:
    """The base excuses a failure that got no worse, and gates whatever nothing else does."""
    if not (base and base.record and cell.record):
        return cell
    finding, check = cell.finding, (cell.model, cell.finding.probe)
    was, now = (outcomes_of([record])[check] for record in (base.record, cell.record))
    reasons = worse(was, now)
    against = [f"against the base, {reason}" for reason in reasons]
    if finding.kind is Kind.FAILED:
        same = base.kind is Kind.FAILED and (base.finding.word, was.status) == (
            finding.word,
            now.status,
        )
        kind = Kind.ON_BASE if same and not reasons else Kind.FAILED
        finding = replace(finding, kind=kind, details=(*finding.details, *against))
    elif finding.kind is not Kind.QUARANTINED and _is_unheld(cell):
        finding = replace(finding, ungated=False)
        if reasons and was.status is now.status:
            found = sites(now, list(map(break_signature, was.breaks)))
            details = (*against, *found, *map(str, now.causes[:1]), *now.caveats)
            finding = Finding(
                cell.model, Kind.FAILED, "FAIL", finding.status, details, finding.probe
            )
    fixed = was.status is not Status.PASS and now.status is Status.PASS
    gains = [f"it was {was.status}, and passes"] if fixed else better(was, now)
    slower = () if finding.probe else slower_to_compile(base.record, cell.record)
    return replace(cell, finding=finding, changes=(*reasons, *gains, *slower))


def _is_unheld(cell: Cell) -> bool:
    run = cell.run
    targeted = any(
        each.name == cell.model and each.kind is not Kind.INCONCLUSIVE for each in run.targets
    )
    return cell.finding.ungated or (run.task in ("performance", "compile_cost") and not targeted)


def _departure(run: Results) -> str:
    """How a run departed from its config, if it did."""
    place = run.place
    overrides = f"overridden by {', '.join(place.overrides)}" if place.overrides else ""
    return "; ".join(
        filter(None, [place.adapted, "only selected models ran" * place.narrowed, overrides])
    )


def _notes(runs: Sequence[Results]) -> Iterator[str]:
    configs: dict[str, set[str]] = {}
    for run in runs:
        for note in filter(None, [_departure(run), *run.unmatched]):
            configs.setdefault(note, set()).add(run.place.config or run.suite)
    return (f"{', '.join(sorted(names))}: {note}" for note, names in sorted(configs.items()))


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
        if shard not in found and (shard.pins or not any(each[:2] == shard[:2] for each in found)):
            yield str(shard)
    for shard, present in sorted(found.items()):
        for name in sorted(
            {name for run in present for name in run.place.runs} - {run.name for run in present}
        ):
            yield f"{shard}, run {name}"
