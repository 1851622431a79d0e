"""Each model's measured processor time and peak memory, which shards and scheduling go by."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from compilegate_runner.records import Record, Status

from ..support.files import write_text
from ..support.sheets import Sheet, as_csv, check_title, title

VERSION = 1
_FILE = "durations.csv"
_COLUMNS = ("suite", "name", "seconds", "gigabytes")


def read_durations(folder: Path) -> dict[tuple[str, str], tuple[float, float]]:
    if not (folder / _FILE).exists():
        return {}
    sheet = Sheet(folder / _FILE, _COLUMNS)
    check_title(sheet, "durations", VERSION)
    return {
        (suite or "", name or ""): (
            sheet.number(line, "seconds", seconds) or 0.0,
            sheet.number(line, "gigabytes", gigabytes) or 0.0,
        )
        for line, (suite, name, seconds, gigabytes) in sheet.rows(_COLUMNS)
    }


def record_durations(folder: Path, records: Mapping[tuple[str, str], Record]) -> int:
    """Processor time, because it depends less than wall time on what else was running."""
    new = {
        key: (record.timings["cpu"], record.peak_gigabytes)
        for key, record in records.items()
        if record.status is Status.PASS and "cpu" in record.timings
    }
    merged = sorted({**read_durations(folder), **new}.items())
    rows = [[*key, *(f"{each:.1f}" for each in values)] for key, values in merged]
    write_text(folder / _FILE, title("durations", VERSION) + as_csv([_COLUMNS, *rows]))
    return len(new)
