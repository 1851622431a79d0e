"""Upstream's CSV of results, and its files of expected ones: one row for each model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TypeVar

from compilegate_runner.records import COUNTERS, Cause, Record, Status

from ..gate.outcomes import METRICS, Check, Outcome
from ..gate.speed import Speed
from ..support.errors import UsageError, unknown
from ..support.sheets import Sheet

OUTCOME_COLUMNS = ("accuracy", *METRICS, "unique_graphs", "cause")
_SPEED_COLUMNS = (
    *("speedup", "abs_latency", "compilation_latency"),
    *("compression_ratio", "eager_peak_mem", "dynamo_peak_mem"),
)
_STATUSES = MappingProxyType({status.value.lower(): status for status in Status})
_Row = TypeVar("_Row")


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
        (Cause(cause, "sentence"),) if cause else (),
    )


def read_outcomes(path: Path) -> dict[Check, Outcome]:
    sheet = Sheet(path, ("name", "accuracy"))
    sheet.refuse_misspelt(METRICS, COUNTERS)
    outcomes: dict[Check, Outcome] = {}
    for line, (name, *cells) in sheet.rows(("name", *OUTCOME_COLUMNS)):
        if not name:
            raise sheet.error(line, "the row has no model name")
        if (name, "") in outcomes:
            raise sheet.error(line, f"duplicate row for {name}. Keep one row for each model")
        outcomes[name, ""] = parse_outcome(sheet, line, cells)
    if not outcomes:
        raise UsageError(f"{sheet.name} has a header but no rows. Run the benchmark again.")
    return outcomes


def respelt(rows: Mapping[Check, _Row], names: Iterable[str]) -> dict[Check, _Row]:
    """Match names that differ from a planned or expected one only in letter case."""
    exact = set(names)
    if all(name in exact for name, _ in rows):
        return dict(rows)
    spellings = {name.casefold(): name for name in exact}
    matched = [
        (name if name in exact else spellings.get(name.casefold(), name), probe)
        for name, probe in rows
    ]
    if len(set(matched)) < len(matched):
        name, _ = Counter(matched).most_common(1)[0][0]
        raise UsageError(f"duplicate rows for {name}, in different letter case. Keep one.")
    return dict(zip(matched, rows.values(), strict=True))


def result_rows(
    records: Iterable[Record], task: str, device: str, tag: str
) -> Iterator[list[object]]:
    if task in ("tests", "pytest", "cachebench"):  # these have no counters of their own
        yield ["dev", "name", "batch_size", "accuracy"]
        yield from ([device, record.name, 0, record.status] for record in records)
        return
    timed, tags = task == "performance", [tag] if tag else []
    columns = (
        (*_SPEED_COLUMNS, *COUNTERS) if timed else ("accuracy", *COUNTERS, "compilation_latency")
    )
    yield ["dev", "name", "batch_size", *("tag" for _ in tags), *columns]
    for record in records:
        start = [device, record.name, record.batch_size, *tags]
        counters = [record.counters.get(name, 0) for name in COUNTERS]
        compiling = float(record.timings.get("compile", 0.0))
        if not timed:
            yield [*start, _status_word(record), *counters, compiling]
        elif speed := Speed.of(record):
            memory = [speed.compression, speed.eager_bytes / 1e9, speed.compiled_bytes / 1e9]
            yield [*start, speed.speedup, 1000 * speed.seconds, compiling, *memory, *counters]
        else:
            yield [*start, *(0 for _ in _SPEED_COLUMNS), *counters]


def _status_word(record: Record) -> str:
    if record.status is Status.FAIL_BATCH_INVARIANCE:
        return f"{record.status}_at_{record.measurements['batch_size']}"
    return str(record.status)


def disagreement(path: Path, records: Mapping[str, Record], task: str) -> str:
    """The first way in which a CSV differs from the records that it was written from."""
    found: dict[Check, object]
    if task == "performance":  # upstream's timing columns have no status
        sheet = Sheet(path, ("name", "speedup"))
        rows = sheet.rows(("name", "speedup"))
        found = {(name or "", ""): sheet.number(n, "speedup", cell) for n, (name, cell) in rows}
    else:
        found = dict(read_outcomes(path))
    found = respelt(found, records)
    for name in sorted({name for name, _ in found} ^ records.keys()):
        return f"only one of them has {name}"
    for (name, _), row in found.items():
        record = records[name]
        if isinstance(row, Outcome):
            counts = {each: getattr(row, each) for each in (*METRICS, "unique_graphs")}
            same = row.status is record.status and all(
                count in (None, record.counters.get(each, 0)) for each, count in counts.items()
            )
        else:
            speed = Speed.of(record)
            same = isinstance(row, float) and abs(row - (speed.speedup if speed else 0)) <= 0.005
        if not same:
            return f"they differ about {name}"
    return ""
