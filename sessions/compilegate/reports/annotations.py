"""GitHub's annotations: each failure, on the line of the repository that it comes from."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..support.console import harmless, one_line
from .report import Cell, Report

_MOST = 50  # GitHub shows no more for a job


def as_annotations(report: Report, top: Path, root: Path) -> list[str]:
    """``top`` is the repository's, and ``root`` the project's, which places are given from."""
    lines = {
        f"::error file={_property(file)},line={line},title={_property(title)}::{_escaped(text)}": 0
        for cell in report.cells
        if cell.blocking
        for place, text in _places(cell)
        for file, line in _in_repository(place, cell, top, root)
        for title in [f"{cell.model} in {cell.column}"]
    }
    return list(lines)[:_MOST]


def _places(cell: Cell) -> Iterator[tuple[str, str]]:
    if not (record := cell.record):
        return
    details = cell.finding.details
    for site in (*record.breaks, *record.failed_guards):
        if any(f" at {site.place}: " in detail for detail in details):  # one that the gate blames
            yield site.place, f"{details[0]}: {site.reason}"
    for part in (record.without_probes(), *record.probes):
        for cause in part.causes:
            if cause.source and cause.probe == cell.finding.probe:
                yield cause.source, f"{part.status}: {cause}"


def _in_repository(place: str, cell: Cell, top: Path, root: Path) -> Iterator[tuple[str, int]]:
    file, _, line = place.rpartition(":")
    path = Path(file)
    if cell.run.root and path.is_relative_to(cell.run.root):
        path = path.relative_to(cell.run.root)
    path = (root / path).resolve()
    if line.isdecimal() and path.is_file() and path.is_relative_to(top):
        yield path.relative_to(top).as_posix(), int(line)


def _escaped(text: str) -> str:
    return harmless(one_line(text)).replace("%", "%25")


def _property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")
