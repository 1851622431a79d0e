"""Keeping a run's files up to date as its models finish, so that an interrupt loses nothing."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.processes import logs
from compilegate_runner.records import Record, Site, Status

from ..gate.speed import Speed
from ..store.results import Results, sidecar, write_results
from ..support.console import notice, one_line
from ..support.files import file_name, write_text
from ..support.secrets import redact
from ..support.sheets import as_csv


def discard(csv: Path) -> None:
    """Remove what an earlier run left under this name, before anything can go wrong."""
    for path in (csv, sidecar(csv), _breaks_file(csv)):
        path.unlink(missing_ok=True)
    shutil.rmtree(csv.with_name(f"{csv.stem}_logs"), ignore_errors=True)


def _breaks_file(csv: Path) -> Path:
    return csv.with_name(f"{csv.stem}_graph_breaks.csv")


class Recorder:
    def __init__(
        self, csv: Path, results: Results, declared: Mapping[str, str], *, verbose: bool
    ) -> None:
        self._variables = {**os.environ, **declared}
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
            known[record.name] = replace(self.kept(record), origin=known[record.name].origin)
        self.update(models=tuple(known.values()))
        absent = [record.name for record in records if record.status is Status.NOT_RUN]
        self._done.update(absent)
        if absent:
            notice(f"[{len(self._done)}/{len(known)}] not run: {one_line(', '.join(absent))}")
        for record in (each for each in records if each.name not in absent):
            self._done.add(record.name)
            progress = f"[{len(self._done)}/{len(known)}]"
            notice(f"{progress} {one_line(record.name)}: {record.status}{self._aside(record)}")

    def kept(self, record: Record) -> Record:
        """A record as it is stored: no secret in its free text, and its log, if any, beside it."""
        output = logs.tail(Path(record.log)).decode(errors="replace") if record.log else ""
        log = f"{self.csv.stem}_logs/{file_name(record.name)}.log" if output.strip() else ""
        if log:
            write_text(self.csv.parent / log, self._redact(output))
        for path in Path(record.log).with_name(logs.CODE).glob("*.py") if record.log else ():
            folder = self.csv.parent / f"{self.csv.stem}_logs" / f"{file_name(record.name)}.code"
            write_text(folder / path.name, self._redact(path.read_text(errors="replace")))
        return replace(self._redacted(record), log=log)

    def _redact(self, text: str) -> str:
        return redact(text, self._variables)

    def _redacted(self, record: Record) -> Record:
        def clean(sites: tuple[Site, ...]) -> tuple[Site, ...]:
            return tuple(Site(self._redact(s.reason), s.place, self._redact(s.code)) for s in sites)

        return replace(
            record,
            causes=tuple(replace(cause, text=self._redact(cause.text)) for cause in record.causes),
            notes=tuple(map(self._redact, record.notes)),
            caveats=tuple(map(self._redact, record.caveats)),
            breaks=clean(record.breaks),
            failed_guards=clean(record.failed_guards),
            probes=tuple(map(self._redacted, record.probes)),
        )

    def write_breaks(self) -> None:
        rows = [
            [record.name, site.reason, f"{site.place}: {site.code}"]
            for record in self.results.models
            for site in record.breaks
        ]
        if rows:
            write_text(_breaks_file(self.csv), as_csv([["model", "reason", "user_stack"], *rows]))

    def _aside(self, record: Record) -> str:
        parts = []
        if record.reused:
            parts.append("reused")
        elif "total" in record.timings:
            parts.append(f"{record.timings['total']:.1f} s")
            if self._verbose:
                compiling = record.timings.get("compile", 0.0)
                parts += [f"{compiling:.1f} s compiling", f"{record.peak_gigabytes:.1f} GB"]
            if kept := record.effects.get("kernels_kept"):
                parts.append(f"{kept} of {kept + record.effects['kernels_built']} kernels kept")
        if record.probes:
            tried, dropped = (
                sum(p.measurements.get(n, 0) for p in record.probes) for n in ("tried", "dropped")
            )
            idle = [probe.name for probe in record.probes if probe.status is Status.NOT_APPLICABLE]
            parts.append(f"probes tried {tried} variants and dropped {dropped}")
            parts += [f"not applicable: {' '.join(idle)}"] if idle else []
        if speed := Speed.of(record):
            parts.append(f"speedup {speed.speedup:.3f}")
            if speed.has_interval:
                parts.append(f"95% in {speed.low:.3f} to {speed.high:.3f}")
        return f" ({'; '.join([', '.join(parts), *map(one_line, record.notes)])})" if parts else ""
