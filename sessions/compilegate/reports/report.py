"""A report: every result of every shard, sorted by what to do about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.records import Record

from ..gate.speed import Speed
from ..gate.verdict import Finding, Kind, most_pressing
from ..gate.worse import signature
from ..store.results import Results

HEADINGS = MappingProxyType(
    {
        Kind.FAILED: "New failures",
        Kind.INFRASTRUCTURE: "Infrastructure errors",
        Kind.ON_BASE: "Already failing on the base",
        Kind.INCONCLUSIVE: "Inconclusive",
        Kind.STALE: "Stale baselines",
        Kind.QUARANTINED: "Quarantined",
        Kind.KNOWN: "Known failures",
        Kind.NOT_RUN: "Not run",
        Kind.PASSED: "Passed",
    }
)


def column_of(run: Results) -> str:
    """What people call a run. Its ``key`` identifies it."""
    place, scope = run.place, run.scope
    name = scope.mode if run.name.startswith(f"{scope.mode}_") and place.config else run.name
    if place.variant:
        name = f"{place.variant} {scope.mode} {run.task}"
    config = place.config or f"{scope.backend} on {scope.device}"
    pins = place.pins and f"{place.pins} (torch {run.versions.get('torch', 'unknown')})"
    return " ".join(filter(None, [config, name, pins]))


@dataclass(frozen=True)
class Cell:
    """One model, or one failed probe of it, in one run. ``changes`` are those from the base."""

    run: Results
    column: str
    finding: Finding
    record: Record | None
    log: Path | None = None
    changes: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        return self.finding.name

    @property
    def kind(self) -> Kind:
        return self.finding.kind

    @property
    def category(self) -> str:
        return "new" if self.kind is Kind.FAILED else self.kind.name.lower()

    @property
    def blocking(self) -> bool:
        doubtful = self.run.strict and self.kind in (Kind.STALE, Kind.INCONCLUSIVE)
        return doubtful or self.kind in (Kind.FAILED, Kind.INFRASTRUCTURE)

    @property
    def replay(self) -> str:
        return self.run.replay(self.model, self.finding.probe)

    @property
    def triage(self) -> str:
        return (
            self.run.triage(self.model, self.finding.probe) if self.kind is not Kind.PASSED else ""
        )

    @property
    def speed(self) -> Speed | None:
        return Speed.of(self.record) if self.record else None

    @property
    def compile_seconds(self) -> float | None:
        return self.record.timings.get("compile") if self.record else None


@dataclass(frozen=True)
class Report:
    """``partial`` says that some run checked something other than its config."""

    runs: tuple[Results, ...]
    cells: tuple[Cell, ...]
    missing: tuple[str, ...]
    notes: tuple[str, ...]
    partial: bool
    left_out: bool = False  # some of the workflow's configs, for want of a runner or a target

    @property
    def counts(self) -> Counter[Kind]:
        return Counter(cell.kind for cell in self.cells)

    @property
    def model_runs(self) -> dict[tuple[str, int, str], Kind]:
        """By column, run and model."""
        return most_pressing(
            ((cell.column, id(cell.run), cell.model), cell.kind) for cell in self.cells
        )

    @property
    def ungated(self) -> int:
        return sum(cell.finding.ungated and cell.finding.status == "pass" for cell in self.cells)

    @property
    def word(self) -> str:
        untidy = any(run.strict and run.unmatched for run in self.runs)
        if self.missing or untidy or any(cell.blocking for cell in self.cells):
            return "red"
        counts = self.counts
        words = {
            "partial": self.partial,
            "no new failures": counts[Kind.ON_BASE],
            "inconclusive": counts[Kind.INCONCLUSIVE],
        }
        rest = "partial" if counts[Kind.NOT_RUN] or self.left_out else "green"
        return next((word for word, applies in words.items() if applies), rest)

    @property
    def can_be_base(self) -> bool:
        counts = self.counts
        return not (
            self.missing or self.partial or counts[Kind.NOT_RUN] or counts[Kind.INFRASTRUCTURE]
        )

    @property
    def tally(self) -> dict[str, int]:
        counts = Counter(self.model_runs.values())
        named = {HEADINGS[kind].lower(): counts[kind] for kind in Kind}
        tally = {"missing": len(self.missing), **named, "ungated": self.ungated}
        return {name: count for name, count in tally.items() if count}

    @property
    def headline(self) -> str:
        tally = ", ".join(f"{name}: {count}" for name, count in self.tally.items())
        return f"{self.word.upper()} ({tally or 'nothing ran'})"

    def groups(self) -> Iterator[tuple[str, list[list[Cell]]]]:
        """Everything but the plain passes, by heading, with the cells of one cause together."""
        kinds: dict[Kind, dict[Hashable, list[Cell]]] = {kind: {} for kind in Kind}
        for cell in self.cells:
            finding = cell.finding
            if finding.details or cell.kind is not Kind.PASSED:
                shown = finding.details if cell.kind is Kind.PASSED else finding.details[:1]
                cause = (finding.label, *map(signature, shown))
                kinds[cell.kind].setdefault(cause, []).append(cell)
        for kind, causes in kinds.items():
            if causes:
                heading = "Passed, with a note" if kind is Kind.PASSED else HEADINGS[kind]
                yield heading, sorted(causes.values(), key=len, reverse=True)

    def overview(self) -> list[list[object]]:
        counted = (Kind.PASSED, Kind.FAILED, Kind.INFRASTRUCTURE)
        columns: dict[str, Counter[Kind]] = {}
        for (column, _, _), kind in self.model_runs.items():
            columns.setdefault(column, Counter())[kind] += 1
        rows: list[list[object]] = [
            ["run", "planned", "passed", "new failures", "infrastructure", "other"]
        ]
        for column, kinds in columns.items():
            counts = [kinds[kind] for kind in counted]
            rows.append([column, kinds.total(), *counts, kinds.total() - sum(counts)])
        return rows

    def grid(self) -> tuple[list[str], dict[str, dict[str, Cell]]]:
        """The columns, and each model's worst cell in each of them, the worst models first."""
        rows: dict[str, dict[str, Cell]] = {}
        for cell in sorted(self.cells, key=lambda cell: (cell.kind.rank, cell.model.lower())):
            rows.setdefault(cell.model, {}).setdefault(cell.column, cell)
        return list(dict.fromkeys(cell.column for cell in self.cells)), rows
