"""Merging the results of all shards, and sorting what is not a pass by what to do about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.protocol import Record, Status

from ..gate.results import Results
from ..gate.scope import cause_signature
from ..gate.speed import Speed
from ..gate.verdict import Finding, Kind
from ..support.errors import UsageError
from ..support.files import shown


class Category(StrEnum):
    NEW = "New failures"
    INFRASTRUCTURE = "Infrastructure errors"
    ON_BASE = "Already failing on the base"
    INCONCLUSIVE = "Inconclusive"
    STALE = "Stale baselines"
    QUARANTINED = "Quarantined"
    KNOWN = "Known failures"
    NOT_RUN = "Not run"
    PASSED = "Passed"


class Shard(NamedTuple):
    config: str
    number: int
    pins: str = ""

    def __str__(self) -> str:
        return f"{self.config}-{self.number}" + (f" with {self.pins}" if self.pins else "")


@dataclass(frozen=True)
class Cell:
    """One model in one run of one config."""

    column: str
    finding: Finding
    category: Category
    record: Record | None
    replay: str
    log: str
    blocking: bool

    @property
    def model(self) -> str:
        return self.finding.name

    @property
    def speed(self) -> Speed | None:
        return Speed.of(self.record) if self.record else None

    @property
    def cause(self) -> tuple[str, str]:
        return _cause(self.finding)


@dataclass(frozen=True)
class Report:
    cells: tuple[Cell, ...]
    missing: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def counts(self) -> Counter[Category]:
        return Counter(each.category for each in self.cells)

    @property
    def word(self) -> str:
        if self.missing or any(each.blocking for each in self.cells):
            return "red"
        words = {
            Category.ON_BASE: "no new failures",
            Category.INCONCLUSIVE: "inconclusive",
            Category.NOT_RUN: "partial",
        }
        return next((word for category, word in words.items() if self.counts[category]), "green")

    @property
    def headline(self) -> str:
        counts = [f"{name.lower()}: {self.counts[name]}" for name in Category if self.counts[name]]
        missing = [f"missing: {len(self.missing)}"] if self.missing else []
        return f"{self.word.upper()} ({', '.join([*missing, *counts])})"

    def groups(self) -> Iterator[tuple[Category, list[list[Cell]]]]:
        """Everything but the passes, with the cells that share a cause together."""
        for category in (each for each in Category if each is not Category.PASSED):
            causes: dict[tuple[str, str], list[Cell]] = {}
            for cell in (each for each in self.cells if each.category is category):
                causes.setdefault(cell.cause, []).append(cell)
            if causes:
                yield category, sorted(causes.values(), key=len, reverse=True)


def merge(
    runs: Mapping[Path, Results],
    base: Mapping[Path, Results] | None = None,
    planned: Sequence[Shard] = (),
    *,
    narrowed: bool = False,
) -> Report:
    """``narrowed`` says that the planned shards were meant to run only some of their models."""
    base = base or {}
    require_complete(base.values(), "a base")
    before = {
        (_column(run), each.name): each
        for run in base.values()
        for each in run.verdict().of_kind(Kind.FAILED)
    }
    cells: dict[tuple[str, str, int], Cell] = {}
    origins: dict[str, object] = {}
    for path, run in runs.items():
        packages = {name: each for name, each in run.versions.items() if name != "python"}
        origin = (run.scope, packages, run.place.shards)
        if origins.setdefault(_column(run), origin) != origin:
            raise UsageError(
                f"{shown(path)} has other versions, settings or shards than the rest of "
                f"{_column(run)}. It is from another run: leave it out, or run it again."
            )
        for finding in run.verdict().findings:
            key = (_column(run), finding.name, run.place.shard)
            if key in cells:
                raise UsageError(
                    f"{finding.name} is in {key[0]} twice. Leave out {shown(path)} or its twin."
                )
            cells[key] = _cell(path, run, finding, before.get(key[:2]))
    whole = [run for run in runs.values() if narrowed or not (planned and run.place.narrowed)]
    missing = tuple(_missing(whole, planned))
    return Report(
        tuple(cells[key] for key in sorted(cells)), missing, tuple(_notes(list(runs.values())))
    )


def _notes(runs: Sequence[Results]) -> Iterator[str]:
    configs: dict[str, set[str]] = {}
    for run in runs:
        for note in filter(
            None, [run.place.adapted, "only selected models ran" * run.place.narrowed]
        ):
            configs.setdefault(note, set()).add(run.place.config or run.suite)
    return (f"{', '.join(sorted(names))}: {note}" for note, names in sorted(configs.items()))


def require_complete(runs: Iterable[Results], role: str) -> None:
    for run in runs:
        for record in run.models:
            if record.status in (Status.NOT_RUN, Status.UNFINISHED):
                raise UsageError(
                    f"{_column(run)} is partial, so it cannot serve as {role}: {record.name} is "
                    f"{record.status} ({record.cause or 'interrupted'}). "
                    "Run it whole, or select other models."
                )


def _column(run: Results) -> str:
    name = (
        run.scope.mode
        if run.name.startswith(f"{run.scope.mode}_") and run.place.config
        else run.name
    )
    if run.place.variant:
        name = f"{run.place.variant} {run.scope.mode} {run.task}"
    config = run.place.config or f"{run.scope.backend} on {run.scope.device}"
    return " ".join(filter(None, [config, name, Path(run.place.pins).name]))


def _cause(finding: Finding) -> tuple[str, str]:
    return finding.status, cause_signature(finding.details[0]) if finding.details else ""


def _cell(path: Path, run: Results, finding: Finding, on_base: Finding | None) -> Cell:
    category = {
        Kind.FAILED: Category.NEW,
        Kind.INCONCLUSIVE: Category.INCONCLUSIVE,
        Kind.STALE: Category.STALE,
        Kind.QUARANTINED: Category.QUARANTINED,
        Kind.KNOWN: Category.KNOWN,
        Kind.NOT_RUN: Category.NOT_RUN,
        Kind.PASSED: Category.PASSED,
    }[finding.kind]
    if category is Category.NEW and finding.status in (
        Status.INFRA_ERROR,
        Status.UNFINISHED,
        "missing",
    ):
        category = Category.INFRASTRUCTURE
    elif category is Category.NEW and on_base and _same_failure(finding, on_base):
        category = Category.ON_BASE
    doubtful = run.strict and category in (Category.STALE, Category.INCONCLUSIVE)
    if category is Category.NOT_RUN and all(each.status is Status.NOT_RUN for each in run.models):
        category = Category.INFRASTRUCTURE
    record = run.records.get(finding.name)
    return Cell(
        _column(run),
        finding,
        category,
        record,
        run.replay(finding.name),
        shown(path.parent / record.log) if record and record.log else "",
        blocking=doubtful or category in (Category.NEW, Category.INFRASTRUCTURE),
    )


def _same_failure(now: Finding, before: Finding) -> bool:
    """One more graph break than the base has is a new failure, so counts are compared whole."""
    if now.status == "pass" and now.word == "FAIL":
        return now.details == before.details
    return _cause(now) == _cause(before)


def _missing(runs: list[Results], planned: Sequence[Shard]) -> Iterator[str]:
    """Unless the shards were listed, each result says how many its config has."""
    found: dict[Shard, list[Results]] = {}
    wanted = set(planned)
    for run in runs:
        place = run.place
        name = place.config or f"{run.suite} {run.scope}"
        found.setdefault(Shard(name, place.shard, place.pins), []).append(run)
        if not (planned or place.narrowed):
            wanted.update(Shard(name, each, place.pins) for each in range(1, place.shards + 1))
    for shard in sorted(wanted):
        if shard not in found and (shard.pins or not any(each[:2] == shard[:2] for each in found)):
            yield str(shard)
    for shard, present in sorted(found.items()):
        for name in sorted(
            {name for run in present for name in run.place.runs} - {run.name for run in present}
        ):
            yield f"{shard}, run {name}"
