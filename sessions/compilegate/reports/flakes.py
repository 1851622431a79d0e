"""Failures of models that the history has seen pass at the very same commit."""

from __future__ import annotations

import datetime
import json
from dataclasses import replace
from pathlib import Path

from ..gate.rules import EXCUSABLE
from ..gate.scope import AXES
from ..gate.verdict import Kind
from ..store import history
from .report import Cell, Report

_QUARANTINE_DAYS = 30


def with_flakes(report: Report, store: Path) -> Report:
    """They stay failures: only a person puts a model into quarantine."""
    commits = {run.commit for run in report.runs if run.commit and not run.dirty}
    passes = {
        (entry.commit.id, entry.key, model, *sorted(entry.pins.items()))
        for entry in history.entries(store, commits)
        for model, point in entry.models.items()
        if point.status == "pass"
    }

    def marked(cell: Cell) -> Cell:
        run, finding = cell.run, cell.finding
        if cell.kind is not Kind.FAILED or finding.status == "pass" or finding.probe or run.dirty:
            return cell
        pins = sorted(history.pins_of(run).items())
        if (run.commit, history.series_key(run), cell.model, *pins) not in passes:
            return cell
        details = (
            *finding.details,
            f"flaky: it has also passed at {run.commit[:10]}",
            _advice(cell),
        )
        return replace(cell, finding=replace(finding, details=details))

    return replace(report, cells=tuple(map(marked, report.cells)))


def _advice(cell: Cell) -> str:
    if cell.finding.status not in EXCUSABLE:
        return f"quarantine does not excuse {cell.finding.status}"
    run = cell.run
    keys = {"model": cell.model, "suite": run.suite, **dict(zip(AXES, run.scope, strict=True))}
    keys["reason"] = f"it both passed and failed at {run.commit[:10]}"
    pairs = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    expires = datetime.date.today() + datetime.timedelta(_QUARANTINE_DAYS)
    entry = ", ".join([*pairs, f"expires = {expires}"])
    return f"to excuse it, add a [[quarantine]] entry to quarantine.toml with: {entry}"
