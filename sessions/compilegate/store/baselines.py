"""Baselines: for each suite and pin set, rows that say what to expect within a scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from compilegate_runner.records import Cause

from ..gate.checks import COUNTER_OF_COLUMN, UPSTREAM_BREAKS, Check, Name
from ..gate.scope import AXES, Row, Scope, winner
from ..gate.worse import SENTENCE, signature
from ..support.documents import read_record
from ..support.files import any_case, as_json, file_name
from ..support.sheets import Sheet, as_csv, as_read, check_title, folded, title
from ..upstream.csv_files import RESULT_COLUMNS, parse_check, respelt
from .scopes import read_scope

VERSION = 2
_COLUMNS = ("name", *AXES, "accuracy", *COUNTER_OF_COLUMN, "cause")
# These are there only while some row has a use for them.
_PROBE, _OLD_BREAKS = "probe", "upstream_graph_breaks"


@dataclass
class Measurement:
    """The models that really ran in a scope, and on what."""

    scope: Scope
    versions: Mapping[str, str]
    hardware: str
    models: list[str]


@dataclass(frozen=True)
class _Failure:
    """The causes behind a row's ``cause`` cell. They count while that cell is left as it was."""

    name: str
    probe: str
    scope: Scope
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class _Sidecar:
    measured: list[Measurement]
    breaks: dict[str, list[str]]
    failures: tuple[_Failure, ...] = ()


@dataclass
class Baseline:
    """One layer's file for one suite, and beside it the record of what was really measured."""

    path: Path
    rows: dict[Name, list[Row]] = field(default_factory=dict)
    measured: list[Measurement] = field(default_factory=list)
    breaks: dict[str, list[str]] = field(default_factory=dict)
    # What people added to the file, and an accept must not lose.
    comments: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)
    other_cells: dict[Name, dict[Scope, list[str | None]]] = field(default_factory=dict)

    @property
    def record_path(self) -> Path:
        return any_case(self.path.with_suffix(".measured.json"))

    def measured_scopes(self) -> dict[str, list[Scope]]:
        scopes: dict[str, list[Scope]] = {}
        for measurement in self.measured:
            for model in measurement.models:
                scopes.setdefault(model, []).append(measurement.scope)
        return scopes

    def respell(self, names: Sequence[str]) -> None:
        self.rows, self.other_cells = respelt(self.rows, names), respelt(self.other_cells, names)

    def table(self) -> str:
        rows = [self._cells(*row) for row in self._sorted_rows()]
        optional = [name for name in (_PROBE, _OLD_BREAKS) if any(row[name] for row in rows)]
        header = [*_COLUMNS, *optional, *self.other_columns]
        comments = "".join(f"{comment}\n" for comment in self.comments)
        lines = ([row.get(column) for column in header] for row in rows)
        return title("baseline", VERSION) + comments + as_csv([header, *lines])

    def _cells(self, name: Name, scope: Scope, check: Check) -> dict[str, object]:
        own = self.other_cells.get(name, {})
        related = (cells for was, cells in own.items() if scope.covers(was))
        return {
            **dict(zip(self.other_columns, own.get(scope) or next(related, []), strict=False)),
            **dict(zip(("name", _PROBE, *AXES), (*name, *scope), strict=True)),
            **{column: check.counts.get(counter) for column, counter in COUNTER_OF_COLUMN.items()},
            "accuracy": check.status,
            "cause": _cause_cell(check.causes),
            _OLD_BREAKS: check.counts.get(UPSTREAM_BREAKS),
        }

    def texts(self) -> dict[Path, str]:
        failures = tuple(
            _Failure(*name, scope, check.causes)
            for name, scope, check in self._sorted_rows()
            if check.causes and not _is_a_cell(check.causes[0])
        )
        record = {"version": VERSION, **asdict(_Sidecar(self.measured, self.breaks, failures))}
        return {self.path: self.table(), self.record_path: as_json(record)}

    def _sorted_rows(self) -> Iterator[tuple[Name, Scope, Check]]:
        return ((name, *row) for name in sorted(self.rows) for row in self.rows[name])


def _is_a_cell(cause: Cause) -> bool:
    return cause.kind == SENTENCE and cause.error is None


def _cause_cell(causes: Sequence[Cause]) -> str:
    if not causes:
        return ""
    return as_read(causes[0].text if _is_a_cell(causes[0]) else signature(causes[0].text))


def baseline_path(layer: Path, pin_set: str, suite: str) -> Path:
    return any_case(any_case(layer / file_name(pin_set)) / f"{file_name(suite)}.csv")


def read_baseline(path: Path) -> Baseline:
    baseline, sidecar = Baseline(path), _Sidecar([], {})
    if baseline.record_path.exists():
        sidecar = read_record(baseline.record_path, _Sidecar, VERSION, "Restore it from git.")
    baseline.measured, baseline.breaks = sidecar.measured, sidecar.breaks
    if path.exists():
        _read_rows(Sheet(path, ("name", "accuracy")), baseline, sidecar.failures)
    return baseline


def _read_rows(sheet: Sheet, baseline: Baseline, failures: Iterable[_Failure]) -> None:
    counters = {**COUNTER_OF_COLUMN, _OLD_BREAKS: UPSTREAM_BREAKS}
    if check_title(sheet, "baseline", VERSION) == 1 and _OLD_BREAKS not in sheet.columns:
        counters["graph_breaks"] = UPSTREAM_BREAKS
    ours = (*_COLUMNS, _PROBE, _OLD_BREAKS)
    sheet.refuse_misnamed(ours, _COLUMNS[:-1], RESULT_COLUMNS)
    baseline.comments = [line for line in sheet.comments() if not line.startswith("# compilegate")]
    baseline.other_columns = sheet.other_columns(ours)
    recorded = {(folded(f.name), f.probe, f.scope): f.causes for f in failures}
    groups = (AXES, ("accuracy", "cause", *counters), baseline.other_columns)
    columns, seen = ["name", _PROBE, *(column for group in groups for column in group)], set()
    for line, (model, probe, *cells) in sheet.rows(columns):
        if not model:
            raise sheet.error(line, "the row has no model name")
        rest = iter(cells)
        axes, expected, others = ([next(rest) for _ in group] for group in groups)
        name, scope = (model, (probe or "").lower()), read_scope(axes, f"{sheet.name}, line {line}")
        if (name, scope) in seen:
            raise sheet.error(line, f"duplicate row for {model} in {scope}. Keep one")
        seen.add((name, scope))
        check = parse_check(sheet, line, expected, counters).as_row()
        causes = recorded.get((folded(model), name[1], scope), ())
        if causes and _cause_cell(causes) == _cause_cell(check.causes):
            check = replace(check, causes=causes)
        baseline.rows.setdefault(name, []).append(Row(scope, check))
        if others:
            baseline.other_cells.setdefault(name, {})[scope] = others


def rows_for(layers: Sequence[Baseline], scope: Scope) -> dict[Name, Check]:
    """Any row of a later layer that covers the scope beats every row of an earlier one."""
    return {
        name: row.check
        for layer in layers
        for name, rows in layer.rows.items()
        if (row := winner(rows, scope))
    }
