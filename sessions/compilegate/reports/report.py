"""The findings of any number of runs. Nothing else decides between red and green."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from compilegate_runner.protocol import SAMPLE, THE_OP
from compilegate_runner.records import Record, Status

from ..gate.checks import Check
from ..gate.judge import Finding, Kind, Reason, Rule
from ..gate.worse import gist
from ..store.results import Results
from . import watched

UNCHECKED = (Kind.NOT_RUN, Kind.NOT_APPLICABLE)
_RED = (Kind.FAILED, Kind.INFRASTRUCTURE)
_RED_IF_STRICT = (Kind.STALE, Kind.UNHELD)


@dataclass(frozen=True, slots=True)
class Cell:
    """One finding, with its run unless that is upstream's. ``changes`` are those from a base."""

    finding: Finding
    run: Results | None = None
    column: str = ""
    log: Path | None = None
    changes: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        return self.finding.name

    @property
    def kind(self) -> Kind:
        return self.finding.kind

    @property
    def record(self) -> Record | None:
        return self.run.records.get(self.model) if self.run else None

    @property
    def check(self) -> Check | None:
        return self.run.checks.get((self.model, self.finding.probe)) if self.run else None

    @property
    def is_a_sample(self) -> bool:
        return self.finding.probe.startswith(SAMPLE)

    @property
    def cause(self) -> Hashable:
        """A sample's wrong tensor is its op's fault, unless its program fails without the op."""
        label, causes = self.finding.label, self.check.causes if self.check else ()
        if self.is_a_sample and causes and causes[0].tensor:
            steps = causes[0].variant
            return (label, self.model) if THE_OP in (steps or THE_OP) else (label, "", steps)
        firsts = {reason.rule: reason.text for reason in reversed(self.finding.reasons)}
        return label, *map(gist, firsts.values())

    @property
    def commands(self) -> dict[str, str]:
        if not (self.run and self.record):
            return {}
        name = self.model, self.finding.probe
        commands = {"replay": self.run.replay(*name), "triage": self.run.triage(*name)}
        return {purpose: command for purpose, command in commands.items() if command}


def cell_of(finding: Finding, csv: Path, run: Results) -> Cell:
    record = run.records.get(finding.name)
    return Cell(finding, run, run.label, csv.parent / record.log if record and record.log else None)


def cells_of(csv: Path, run: Results) -> list[Cell]:
    """As the run itself judged. One that never got that far is red."""
    ended = (Reason(Rule.STATUS, Kind.INFRASTRUCTURE, "the run ended before it was gated"),)
    findings = run.findings or [Finding(model, "unfinished", ended) for model in run.records]
    return [cell_of(finding, csv, run) for finding in findings]


@dataclass(frozen=True)
class Report:
    """``word`` is green, partial, no new failures, inconclusive or red. ``exit_code`` is 0 or 1.

    ``gaps`` and ``left_out`` both make it partial, but only what is ``left_out`` was meant to be.
    ``unmatched`` are the expectations that can apply to nothing.
    """

    cells: Sequence[Cell]
    runs: Sequence[Results] = ()
    strict: bool = False
    unmatched: Sequence[str] = ()
    missing: Sequence[str] = ()
    gaps: Sequence[str] = ()
    left_out: Sequence[str] = ()
    notes: Sequence[str] = ()
    remark: str = ""
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)  # anything else, by heading

    @classmethod
    def of(cls, runs: Mapping[Path, Results]) -> Report:
        results = list(runs.values())
        return cls(
            [cell for csv, run in runs.items() for cell in cells_of(csv, run)],
            results,
            strict=any(run.strict for run in results),
            unmatched=list(dict.fromkeys(text for run in results for text in run.unmatched)),
            gaps=list(dict.fromkeys(run.place.adapted for run in results if run.place.adapted)),
            notes=list(watched.notes_of(results)),
            lists=watched.lists_of(results),
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(cell.finding for cell in self.cells)

    @cached_property
    def model_runs(self) -> dict[tuple[str, int, str], Kind]:
        """By column, run and model, so that a model counts once however many of its probes fail."""
        kinds: dict[tuple[str, int, str], Kind] = {}
        for cell in self.cells:
            key, kind = (cell.column, id(cell.run), cell.model), cell.kind
            if key not in kinds or kind.rank < kinds[key].rank:
                kinds[key] = kind
        return kinds

    @cached_property
    def _reasons(self) -> set[Kind]:
        return {reason.kind for cell in self.cells for reason in cell.finding.reasons}

    @property
    def word(self) -> str:
        kinds, runs = self._reasons, self.model_runs.items()
        # The runs of a recording are its devices and modes, of which one may have little to check.
        idle = {run for (_, run, _), _ in runs} - {id(run) for run in self.runs if run.watched}
        idle -= {run for (_, run, _), kind in runs if kind is not Kind.NOT_RUN}
        empty = bool(runs) and all(kind in UNCHECKED for _, kind in runs)
        untidy = self.unmatched or kinds.intersection(_RED_IF_STRICT)
        words = {
            "red": any(
                [kinds.intersection(_RED), self.missing, idle, empty, self.strict and untidy]
            ),
            "inconclusive": Kind.INCONCLUSIVE in kinds,
            "partial": self.gaps or self.left_out or Kind.NOT_RUN in kinds,
            "no new failures": Kind.ON_BASE in kinds,
        }
        return next((word for word, applies in words.items() if applies), "green")

    @property
    def exit_code(self) -> int:
        word = self.word
        if word == "red" or not self.strict:
            return int(word == "red")
        # A strict run leaves models out only where it was told to.
        absent = (cell for cell in self.cells if cell.finding.status == Status.NOT_RUN)
        unplanned = any(not (cell.run and cell.run.strict) for cell in absent)
        return int(word == "inconclusive" or bool(self.gaps) or unplanned)

    def blocks(self, cell: Cell) -> bool:
        doubtful = cell.kind in (*_RED_IF_STRICT, Kind.INCONCLUSIVE)
        return cell.kind in _RED or (self.strict and doubtful)

    @property
    def compared(self) -> int:
        return sum(
            finding.status in ("pass", "fail_accuracy") and finding.kind is not Kind.KNOWN
            for finding in self.findings
            if not finding.probe
        )

    @property
    def ungated(self) -> int:
        return len({(id(cell.run), cell.model) for cell in self.cells if cell.finding.ungated})

    @property
    def can_be_base(self) -> bool:
        unmeasured = Kind.INFRASTRUCTURE in self._reasons or any(
            finding.status == Status.NOT_RUN for finding in self.findings
        )
        return not (self.missing or unmeasured or any(run.place.departure for run in self.runs))

    @property
    def tally(self) -> dict[str, int]:
        """Of all that is no plain pass."""
        tally = _tally(Counter(self.model_runs.values()))
        tally.update(missing=len(self.missing), unmatched=len(self.unmatched))
        return {name: count for name, count in tally.items() if count}

    @property
    def headline(self) -> str:
        noted = sum(cell.kind is Kind.PASSED and bool(cell.finding.reasons) for cell in self.cells)
        only_in_ci = not (self.strict or self.exit_code) and replace(self, strict=True).exit_code
        parts = [
            f"{self.word.upper()}: {self.compared} of {len(self.model_runs)} compared",
            *(f", {count} {name}" for name, count in self.tally.items()),
            f" ({self.remark})" if self.remark else "",
            f"; {self.ungated} ungated" if self.ungated else "",
            f"; {noted} with a note" if noted else "",
            "; it would fail in CI, which is strict" if only_in_ci else "",
        ]
        return "".join(parts)

    def groups(self) -> Iterator[tuple[Kind, list[list[Cell]]]]:
        """Everything but the plain passes, by kind, with the cells of one cause together."""
        kinds: dict[Kind, dict[Hashable, list[Cell]]] = {kind: {} for kind in Kind}
        for cell in self.cells:
            if cell.finding.reasons:
                kinds[cell.kind].setdefault(cell.cause, []).append(cell)
        for kind, causes in kinds.items():
            if causes:
                yield kind, sorted(causes.values(), key=len, reverse=True)

    def plain_lists(self) -> dict[str, Sequence[str]]:
        """All that is no finding, by heading."""
        changed = (cell for cell in self.cells if cell.changes)
        lists = {
            "Missing": self.missing,
            "Expectations that match nothing (an error in strict mode)": self.unmatched,
            "Changes": [f"{c.model} in {c.column}: {'; '.join(c.changes)}" for c in changed],
            **self.lists,
        }
        return {heading: lines for heading, lines in lists.items() if lines}

    def overview(self) -> list[list[object]]:
        columns: dict[str, Counter[Kind]] = {}
        for (column, _, _), kind in self.model_runs.items():
            columns.setdefault(column, Counter())[kind] += 1
        shown = [name for name in _tally(Counter()) if name in ("failed", *self.tally)]
        rows: list[list[object]] = [["run", "planned", "passed", *shown]]
        for column, kinds in columns.items():
            passed = kinds[Kind.PASSED] + kinds[Kind.UNHELD]
            rows.append([column, kinds.total(), passed, *map(_tally(kinds).get, shown)])
        return rows

    def grid(self) -> tuple[list[str], dict[str, dict[str, Cell]]]:
        """The columns, and each model's worst cell in each of them, the worst models first."""
        rows: dict[str, dict[str, Cell]] = {}
        for cell in sorted(self.cells, key=lambda cell: (cell.kind.rank, cell.model.lower())):
            rows.setdefault(cell.model, {}).setdefault(cell.column, cell)
        return list(dict.fromkeys(cell.column for cell in self.cells)), rows


def _tally(kinds: Counter[Kind]) -> dict[str, int]:
    apart = (Kind.ON_BASE, Kind.STALE, Kind.INCONCLUSIVE, Kind.NOT_RUN, Kind.NOT_APPLICABLE)
    return {
        "failed": kinds[Kind.FAILED] + kinds[Kind.INFRASTRUCTURE],
        **{kind.value: kinds[kind] for kind in apart},
        "excused": kinds[Kind.KNOWN] + kinds[Kind.QUARANTINED],
    }
