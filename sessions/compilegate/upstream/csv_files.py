"""Upstream's CSV of results, and its files of expected ones: one row for each model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TypeVar

from compilegate_runner.records import COUNTERS, Cause, Record, Status

from ..gate.checks import COUNTS, UPSTREAM_BREAKS, Check, Name, Speed, with_true_breaks
from ..gate.worse import SENTENCE
from ..support.errors import UsageError, unknown
from ..support.sheets import Sheet, folded

# Each column of counts is named after its counter.
_COUNTED = (*(count.column for count in COUNTS.values()), "unique_graphs")
_SPEED_COLUMNS = (
    *("speedup", "abs_latency", "compilation_latency"),
    *("compression_ratio", "eager_peak_mem", "dynamo_peak_mem"),
)
RESULT_COLUMNS = ("dev", "batch_size", "tag", "model", *COUNTERS, *_SPEED_COLUMNS)
_STATUSES = MappingProxyType({status.value.lower(): status for status in Status})
_Row = TypeVar("_Row")


def parse_check(
    sheet: Sheet, line: int, cells: Sequence[str | None], counters: Mapping[str, str]
) -> Check:
    """``cells`` are the status, the cause, and the columns that stand for the ``counters``."""
    accuracy, cause, *numbers = cells
    word = (accuracy or "").lower()
    status = _STATUSES.get(word) or _STATUSES.get(re.sub(r"_at_\d+$", "", word))
    if status is None:
        raise unknown("status", accuracy or "", map(str, Status), f"{sheet.name}, line {line}")
    counts = {}
    for (column, counter), cell in zip(counters.items(), numbers, strict=True):
        if (count := sheet.count(line, column, cell)) is not None:
            counts[counter] = count
        # Results have this column. A baseline, which does not, may leave its last cells out.
        elif status is Status.PASS and {column, "unique_graphs"} <= sheet.columns:
            raise sheet.error(
                line, "the row is cut short, or lacks a count. Run the benchmark again"
            )
    return Check(status, with_true_breaks(counts), (Cause(cause, SENTENCE),) if cause else ())


def read_checks(path: Path, *, expected: bool = False) -> dict[Name, Check]:
    sheet = Sheet(path, ("name", "accuracy"))
    known = ("name", "accuracy", "cause", *RESULT_COLUMNS)
    sheet.refuse_misnamed(_COUNTED, [UPSTREAM_BREAKS] if expected else [], known)
    counters = {column: column for column in _COUNTED if column in sheet.columns}
    checks: dict[Name, Check] = {}
    for line, (name, *cells) in sheet.rows(("name", "accuracy", "cause", *counters)):
        if not name:
            raise sheet.error(line, "the row has no model name")
        if (name, "") in checks:
            raise sheet.error(line, f"duplicate row for {name}. Keep one row for each model")
        checks[name, ""] = parse_check(sheet, line, cells, counters)
    if not checks:
        raise UsageError(f"{sheet.name} has a header but no rows. Run the benchmark again.")
    return checks


def respelt(rows: Mapping[Name, _Row], names: Iterable[str]) -> dict[Name, _Row]:
    """Match names that differ from a planned or expected one only in case, or by being a cell."""
    exact = set(names)
    if all(name in exact for name, _ in rows):
        return dict(rows)
    spellings = {folded(name): name for name in exact}
    matched = [
        (name if name in exact else spellings.get(folded(name), name), probe)
        for name, probe in rows
    ]
    if len(set(matched)) < len(matched):
        name, _ = Counter(matched).most_common(1)[0][0]
        raise UsageError(f"duplicate rows for {name}, in different letter case. Keep one.")
    return dict(zip(matched, rows.values(), strict=True))


def _speed(record: Record) -> Speed | None:
    """Upstream's timing columns have no status, so only a pass may have figures there."""
    return Speed.of(record) if record.status is Status.PASS else None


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
        elif speed := _speed(record):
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
    found: Mapping[Name, object]
    if task == "performance":
        sheet = Sheet(path, ("name", "speedup"))
        rows = sheet.rows(("name", "speedup"))
        found = {(name or "", ""): sheet.number(n, "speedup", cell) for n, (name, cell) in rows}
    else:
        found = read_checks(path)
    found = respelt(found, records)
    for name in sorted({name for name, _ in found} ^ records.keys()):
        return f"only one of them has {name}"
    for (name, _), row in found.items():
        record = records[name]
        if isinstance(row, Check):
            counted = row.counts.keys() & _COUNTED
            same = row.status is record.status and all(
                row.counts[counter] == record.counters.get(counter, 0) for counter in counted
            )
        else:
            speed = _speed(record)
            same = isinstance(row, float) and abs(row - (speed.speedup if speed else 0)) <= 0.005
        if not same:
            return f"they differ about {name}"
    return ""
