"""Baselines: for each suite and pin set, rows that say what to expect within a scope."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..support.errors import UsageError, require_version
from ..support.files import as_json, file_name, read_json, shown
from ..support.sheets import Sheet, as_csv, check_title, title
from .outcomes import METRICS, OUTCOME_COLUMNS, Outcome, parse_outcome
from .scope import ANY, Scope

VERSION = 1
_COLUMNS = ("name", *Scope._fields, "accuracy", *METRICS, "cause")


class Rule(NamedTuple):
    scope: Scope
    outcome: Outcome


def winner(rules: Iterable[Rule], scope: Scope) -> Rule | None:
    """The narrowest rule that covers a scope; of equally narrow ones, the last."""
    covering = [rule for rule in rules if rule.scope.covers(scope)]
    return max(reversed(covering), key=lambda rule: rule.scope.specificity, default=None)


@dataclass
class Baseline:
    """One layer's file for one suite, and beside it the record of what was really measured."""

    path: Path
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    measured: list[dict[str, Any]] = field(default_factory=list)
    breaks: dict[str, list[str]] = field(default_factory=dict)
    # What people added to the file, and an accept must not lose.
    comments: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)
    other_cells: dict[str, dict[Scope, list[str | None]]] = field(default_factory=dict)

    @property
    def record_path(self) -> Path:
        return self.path.with_suffix(".measured.json")

    def measured_scopes(self, model: str) -> list[Scope]:
        return [Scope(**each["scope"]) for each in self.measured if model in each["models"]]

    def table(self) -> str:
        rows: list[list[object]] = [[*_COLUMNS, *self.other_columns]]
        for name in sorted(self.rules):
            own = self.other_cells.get(name, {})
            for scope, outcome in self.rules[name]:
                related = (cells for was, cells in own.items() if scope.covers(was))
                others = own.get(scope) or next(related, [None] * len(self.other_columns))
                rows.append([name, *scope, outcome.status, *outcome[1:5], outcome.cause, *others])
        comments = "".join(f"{each}\n" for each in self.comments)
        return title("baseline", VERSION) + comments + as_csv(rows)

    def texts(self) -> dict[Path, str]:
        record = {"version": VERSION, "measured": self.measured, "breaks": self.breaks}
        return {self.path: self.table(), self.record_path: as_json(record)}


def baseline_path(layer: Path, pin_set: str, suite: str) -> Path:
    return layer / file_name(pin_set) / f"{file_name(suite)}.csv"


def read_baseline(path: Path) -> Baseline:
    baseline = Baseline(path)
    if path.exists():
        _read_rows(Sheet(path, ("name", "accuracy")), baseline)
    if baseline.record_path.exists():
        record = read_json(baseline.record_path)
        if not isinstance(record, dict) or not {"version", "measured", "breaks"} <= record.keys():
            raise UsageError(f"{shown(baseline.record_path)} is damaged. Restore it from git.")
        require_version(record["version"], VERSION, shown(baseline.record_path))
        baseline.measured, baseline.breaks = record["measured"], record["breaks"]
    return baseline


def _read_rows(sheet: Sheet, baseline: Baseline) -> None:
    check_title(sheet, "baseline", VERSION)
    baseline.comments = [each for each in sheet.comments() if not each.startswith("# compilegate")]
    baseline.other_columns, rules = sheet.other_columns(_COLUMNS), baseline.rules
    columns = ("name", *Scope._fields, *OUTCOME_COLUMNS, *baseline.other_columns)
    for line, (name, *cells) in sheet.rows(columns):
        scope = Scope(*((cell or ANY).lower() for cell in cells[:5]))
        if not name:
            raise sheet.error(line, "the row has no model name")
        if scope.mode not in (ANY, "inference", "training"):
            raise sheet.error(line, f"mode is {scope.mode!r}. Write inference, training or *")
        if any(rule.scope == scope for rule in rules.get(name, ())):
            raise sheet.error(line, f"duplicate row for {name} in {scope}. Keep one")
        rules.setdefault(name, []).append(Rule(scope, parse_outcome(sheet, line, cells[5:12])))
        baseline.other_cells.setdefault(name, {})[scope] = cells[12:]


def expectations(layers: Sequence[Baseline], scope: Scope) -> dict[str, Outcome]:
    """Any row of a later layer that covers the scope beats every row of an earlier one."""
    return {
        name: rule.outcome
        for layer in layers
        for name, rules in layer.rules.items()
        if (rule := winner(rules, scope))
    }
