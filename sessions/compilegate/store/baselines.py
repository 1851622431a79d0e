"""Baselines: for each suite and pin set, rows that say what to expect within a scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from compilegate_runner.records import COUNTERS, Cause

from ..gate.outcomes import METRICS, Check, Outcome
from ..gate.rows import Rule, winner
from ..gate.scope import AXES, Scope
from ..gate.worse import signature
from ..support.errors import UsageError, require_version
from ..support.files import any_case, as_json, file_name, read_json, shown
from ..support.sheets import Sheet, as_csv, check_title, title
from ..upstream.csv_files import OUTCOME_COLUMNS, parse_outcome, respelt
from .scopes import read_scope

VERSION = 1
_COLUMNS = ("name", *AXES, "accuracy", *METRICS, "cause")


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
    rules: dict[Check, list[Rule]] = field(default_factory=dict)
    measured: list[Measurement] = field(default_factory=list)
    breaks: dict[str, list[str]] = field(default_factory=dict)
    # What people added to the file, and an accept must not lose.
    comments: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)
    other_cells: dict[Check, dict[Scope, list[str | None]]] = field(default_factory=dict)

    @property
    def record_path(self) -> Path:
        return any_case(self.path.with_suffix(".measured.json"))

    def measured_scopes(self, model: str) -> list[Scope]:
        return [each.scope for each in self.measured if model in each.models]

    def respell(self, names: Sequence[str]) -> None:
        self.rules, self.other_cells = respelt(self.rules, names), respelt(self.other_cells, names)

    def table(self) -> str:
        probed = any(probe for _, probe in self.rules)
        rows: list[list[object]] = [[*_COLUMNS, *["probe"] * probed, *self.other_columns]]
        for (name, probe), scope, outcome in self._rows():
            own = self.other_cells.get((name, probe), {})
            related = (cells for was, cells in own.items() if scope.covers(was))
            others = own.get(scope) or next(related, [None] * len(self.other_columns))
            expected = [outcome.status, *outcome[1:5], _cause_cell(outcome.causes)]
            rows.append([name, *scope, *expected, *[probe] * probed, *others])
        comments = "".join(f"{comment}\n" for comment in self.comments)
        return title("baseline", VERSION) + comments + as_csv(rows)

    def texts(self) -> dict[Path, str]:
        failures = tuple(
            _Failure(*check, scope, outcome.causes)
            for check, scope, outcome in self._rows()
            if outcome.causes and outcome.causes[0].kind != "sentence"
        )
        record = {"version": VERSION, **asdict(_Sidecar(self.measured, self.breaks, failures))}
        return {self.path: self.table(), self.record_path: as_json(record)}

    def _rows(self) -> Iterator[tuple[Check, Scope, Outcome]]:
        return ((check, *rule) for check in sorted(self.rules) for rule in self.rules[check])


def _cause_cell(causes: Sequence[Cause]) -> str:
    if not causes:
        return ""
    return causes[0].text if causes[0].kind == "sentence" else signature(causes[0].text)


def baseline_path(layer: Path, pin_set: str, suite: str) -> Path:
    return any_case(any_case(layer / file_name(pin_set)) / f"{file_name(suite)}.csv")


def read_baseline(path: Path) -> Baseline:
    baseline, sidecar = Baseline(path), _Sidecar([], {})
    if baseline.record_path.exists():
        document, name = read_json(baseline.record_path), shown(baseline.record_path)
        try:
            require_version(document["version"], VERSION, name)
            sidecar = msgspec.convert(document, _Sidecar)
        except (KeyError, TypeError, msgspec.ValidationError):
            raise UsageError(f"{name} is damaged. Restore it from git.") from None
    baseline.measured, baseline.breaks = sidecar.measured, sidecar.breaks
    if path.exists():
        _read_rows(Sheet(path, ("name", "accuracy")), baseline, sidecar.failures)
    return baseline


def _read_rows(sheet: Sheet, baseline: Baseline, failures: Iterable[_Failure]) -> None:
    check_title(sheet, "baseline", VERSION)
    sheet.refuse_misspelt(_COLUMNS, (*COUNTERS, "model"))
    baseline.comments = [line for line in sheet.comments() if not line.startswith("# compilegate")]
    baseline.other_columns = sheet.other_columns((*_COLUMNS, "probe"))
    recorded = {(each.name, each.probe, each.scope): each.causes for each in failures}
    columns = ("name", "probe", *AXES, *OUTCOME_COLUMNS, *baseline.other_columns)
    for line, (name, probe, *cells) in sheet.rows(columns):
        if not name:
            raise sheet.error(line, "the row has no model name")
        check, scope = (
            (name, (probe or "").lower()),
            read_scope(cells[:5], f"{sheet.name}, line {line}"),
        )
        rules = baseline.rules.setdefault(check, [])
        if any(rule.scope == scope for rule in rules):
            raise sheet.error(line, f"duplicate row for {name} in {scope}. Keep one")
        outcome, causes = parse_outcome(sheet, line, cells[5:12]), recorded.get((*check, scope), ())
        if causes and _cause_cell(causes) == _cause_cell(outcome.causes):
            outcome = outcome._replace(causes=causes)
        rules.append(Rule(scope, outcome))
        baseline.other_cells.setdefault(check, {})[scope] = cells[12:]


def rows_for(layers: Sequence[Baseline], scope: Scope) -> dict[Check, Outcome]:
    """Any row of a later layer that reaches the scope beats every row of an earlier one."""
    return {
        check: rule.outcome
        for layer in layers
        for check, rules in layer.rules.items()
        if (rule := winner(rules, scope))
    }
