"""What a model did or is expected to do, as the gate sees it, and reading that from a CSV."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from compilegate_runner.protocol import Record, Status

from ..support.errors import UsageError, unknown
from ..support.sheets import Sheet

_Row = TypeVar("_Row")
METRICS = ("graph_breaks", "calls_captured", "fallbacks_to_eager", "recompiles")
_STATUSES = MappingProxyType({each.value.lower(): each for each in Status})


class Outcome(NamedTuple):
    """A count of None was not recorded, and is not gated."""

    status: Status
    graph_breaks: int | None = None
    calls_captured: int | None = None
    fallbacks_to_eager: int | None = None
    recompiles: int | None = None
    unique_graphs: int | None = None
    cause: str = ""

    @classmethod
    def of(cls, record: Record) -> Outcome:
        counts = {name: record.counters.get(name) for name in (*METRICS, "unique_graphs")}
        return cls(record.status, cause=record.cause, **counts)


OUTCOME_COLUMNS = ("accuracy", *Outcome._fields[1:])


def parse_outcome(sheet: Sheet, line: int, cells: Sequence[str | None]) -> Outcome:
    """``cells`` are those of ``OUTCOME_COLUMNS``."""
    word = (cells[0] or "").lower()
    status = _STATUSES.get(word) or _STATUSES.get(re.sub(r"_at_\d+$", "", word))
    if status is None:
        raise unknown("status", cells[0] or "", map(str, Status), f"{sheet.name}, line {line}")
    # Results have this column. A baseline, which does not, may leave its last cells out.
    if status is Status.PASS and "unique_graphs" in sheet.columns:
        named = zip(OUTCOME_COLUMNS, cells, strict=True)
        if any(not cell and name in sheet.columns for name, cell in named if name != "cause"):
            raise sheet.error(
                line, "the row is cut short, or lacks a count. Run the benchmark again"
            )
    count, (_, breaks, calls, fallbacks, recompiles, graphs, cause) = sheet.count, cells
    return Outcome(
        status,
        count(line, "graph_breaks", breaks) if breaks else None,
        count(line, "calls_captured", calls) if calls else None,
        count(line, "fallbacks_to_eager", fallbacks) if fallbacks else None,
        count(line, "recompiles", recompiles) if recompiles else None,
        count(line, "unique_graphs", graphs) if graphs else None,
        cause or "",
    )


def read_outcomes(path: Path) -> dict[str, Outcome]:
    """A results CSV or one of upstream's expected files: one row for each model."""
    sheet = Sheet(path, ("name", "accuracy"))
    outcomes: dict[str, Outcome] = {}
    for line, (name, *cells) in sheet.rows(("name", *OUTCOME_COLUMNS)):
        if not name:
            raise sheet.error(line, "the row has no model name")
        if name in outcomes:
            raise sheet.error(line, f"duplicate row for {name}. Keep one row for each model")
        outcomes[name] = parse_outcome(sheet, line, cells)
    if not outcomes:
        raise UsageError(f"{sheet.name} has a header but no rows. Run the benchmark again.")
    return outcomes


def respelt(rows: dict[str, _Row], names: Sequence[str]) -> dict[str, _Row]:
    """Match names that differ from a planned or expected one only in letter case."""
    exact = set(names)
    if exact >= rows.keys():
        return rows
    spellings = {name.casefold(): name for name in exact}
    matched = [name if name in exact else spellings.get(name.casefold(), name) for name in rows]
    if len(set(matched)) < len(matched):
        name = Counter(matched).most_common(1)[0][0]
        raise UsageError(f"duplicate rows for {name}, in different letter case. Keep one.")
    return dict(zip(matched, rows.values(), strict=True))
