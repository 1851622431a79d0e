"""Each model's measured processor time and peak memory, which shards and scheduling go by."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.records import Record, Status

from ..support.files import write_text
from ..support.sheets import Sheet, as_csv, check_title, title

VERSION = 1
_FILE = "durations.csv"
_COLUMNS = ("suite", "name", "seconds", "gigabytes", "inductor_seconds")


class Duration(NamedTuple):
    """``inductor_seconds`` is the time that compiling takes. It orders models within a shard."""

    seconds: float = 10.0
    gigabytes: float = 1.0
    inductor_seconds: float = 0.0


def read_durations(folder: Path) -> dict[tuple[str, str], Duration]:
    if not (folder / _FILE).exists():
        return {}
    sheet = Sheet(folder / _FILE, _COLUMNS[:4])
    check_title(sheet, "durations", VERSION)
    return {
        (suite or "", name or ""): Duration(
            *(sheet.number(line, *cell) or 0.0 for cell in zip(_COLUMNS[2:], cells, strict=True))
        )
        for line, (suite, name, *cells) in sheet.rows(_COLUMNS)
    }


def record_durations(folder: Path, records: Iterable[tuple[str, bool, Record]]) -> int:
    """Each record comes with its suite, and says whether Inductor compiled it.

    Processor time is kept, because it depends less than wall time on what else was running.
    """
    known, changed = read_durations(folder), set()
    for suite, by_inductor, record in records:
        if record.status is not Status.PASS or "cpu" not in record.timings:
            continue
        old = known.get((suite, record.name))
        new = Duration(record.timings["cpu"], record.peak_gigabytes)
        if by_inductor:
            new = (old or new)._replace(inductor_seconds=record.timings["compile"])
        elif old:
            new = new._replace(inductor_seconds=old.inductor_seconds)
        known[suite, record.name] = new
        changed.add((suite, record.name))
    rows = [
        [*key, *(f"{value:.1f}" if value else "" for value in values)]
        for key, values in sorted(known.items())
    ]
    write_text(folder / _FILE, title("durations", VERSION) + as_csv([_COLUMNS, *rows]))
    return len(changed)
