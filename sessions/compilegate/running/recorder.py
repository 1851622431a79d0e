"""Keeping a run's files up to date as its models finish, so that an interrupt loses nothing."""

from __future__ import annotations

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import Record

from ..gate.results import Results, sidecar, write_results
from ..gate.speed import Speed
from ..support.console import notice, one_line, redact
from ..support.files import file_name, write_text
from ..support.sheets import as_csv

_LOG_BYTES = 1_000_000


def discard(csv: Path) -> None:
    """Remove what an earlier run left under this name, before anything can go wrong."""
    for path in (csv, sidecar(csv), _breaks_file(csv)):
        path.unlink(missing_ok=True)
    shutil.rmtree(csv.with_name(f"{csv.stem}_logs"), ignore_errors=True)


def _breaks_file(csv: Path) -> Path:
    return csv.with_name(f"{csv.stem}_graph_breaks.csv")


class Recorder:
    def __init__(self, csv: Path, results: Results, *, verbose: bool = False) -> None:
        self.csv = csv
        self.results = results
        self._verbose = verbose
        self._started = time.monotonic()
        self._done: set[str] = set()
        self.update()

    def update(self, **changes: Any) -> None:
        self.results = replace(self.results, seconds=time.monotonic() - self._started, **changes)
        write_results(self.csv, self.results)

    def add(self, *records: Record) -> None:
        known = self.results.records
        for record in records:
            log = self.keep_log(record.name, Path(record.log)) if record.log else ""
            known[record.name] = replace(record, origin=known[record.name].origin, log=log)
        self.update(models=tuple(known.values()))
        for record in records:
            self._done.add(record.name)
            progress = f"[{len(self._done)}/{len(known)}]"
            notice(f"{progress} {one_line(record.name)}: {record.status}{self._aside(record)}")

    def keep_log(self, name: str, source: Path) -> str:
        """Copy a worker's log, less its secrets, and give its path from the CSV's folder."""
        relative = f"{self.csv.stem}_logs/{file_name(name)}.log"
        with source.open("rb") as file:
            cut = file.seek(max(0, source.stat().st_size - _LOG_BYTES))
            text = file.read().decode(errors="replace")
        # The first line of a tail is dropped: half a secret would not be recognised.
        write_text(self.csv.parent / relative, redact(text.partition("\n")[2] if cut else text))
        return relative

    def write_breaks(self) -> None:
        rows = [
            [record.name, each["reason"], f"{each['place']}: {each['code']}"]
            for record in self.results.models
            for each in record.breaks
        ]
        if rows:
            write_text(
                _breaks_file(self.csv), redact(as_csv([["model", "reason", "user_stack"], *rows]))
            )

    def _aside(self, record: Record) -> str:
        parts = []
        if record.reused:
            parts.append("reused")
        elif "total" in record.timings:
            parts.append(f"{record.timings['total']:.1f} s")
            if self._verbose:
                compiling = record.timings.get("compile", 0.0)
                parts += [f"{compiling:.1f} s compiling", f"{record.peak_gigabytes:.1f} GB"]
        if speed := Speed.of(record):
            parts.append(f"speedup {speed.speedup:.3f}")
            if speed.has_interval:
                parts.append(f"95% in {speed.low:.3f} to {speed.high:.3f}")
        return f" ({'; '.join([', '.join(parts), *map(one_line, record.notes)])})" if parts else ""
