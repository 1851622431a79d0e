"""Keeping a run's files up to date as its models finish, so that an interrupt loses nothing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from compilegate_runner.processes import logs
from compilegate_runner.records import Cause, Record, Site, Status

from ..gate.checks import Speed
from ..store.results import Results, sidecar, write_results
from ..support.console import notice, one_line
from ..support.files import file_name, write_text
from ..support.sheets import as_csv
from .folders import earlier_results

_Part = TypeVar("_Part", bound=Cause | Site | Record)
# Our own words, and names that the gate reads. A model may have had a hand in any other text.
_NOT_FREE = ("name", "status", "origin", "oracle", "kind", "probe", "role", "holder", "measure")
_MANY, _SHARE_FOR_WRITING = 100, 0.02  # of models, and of the time that a run of so many takes


class Recorder:
    def __init__(
        self, csv: Path, results: Results, redact: Callable[[str], str], *, verbose: bool
    ) -> None:
        earlier = earlier_results(sidecar(csv))  # an earlier round of this very run
        self.csv = csv
        self.results = replace(results, files=earlier.files if earlier else ())
        self._redact = redact
        self._verbose = verbose
        self._started = time.monotonic()
        self._done: set[str] = set()
        self.update()

    def claim(self, wanted: str) -> str:
        """A name for a further file of this run. One that is someone else's gets a number."""
        path, own = Path(wanted), self.results.files
        numbered = (str(path.with_stem(f"{path.stem}-{number}")) for number in count(2))
        name = wanted
        while name not in own and os.path.lexists(self.csv.parent / name):
            name = next(numbered)
        if name not in own:
            self.results = replace(self.results, files=(*own, name))
        return name

    def write(self, wanted: str, text: str) -> str:
        name = self.claim(wanted)
        write_text(self.csv.parent / name, text)
        return name

    def update(self, **changes: Any) -> None:
        self.results = replace(self.results, seconds=time.monotonic() - self._started, **changes)
        began = time.monotonic()
        write_results(self.csv, self.results)
        self._rested = began + (time.monotonic() - began) / _SHARE_FOR_WRITING

    def add_each(self, records: Iterable[Record]) -> Iterator[Record]:
        """As they come, and as they are stored. Large files are not written after every one."""
        try:
            for record in records:
                self.add(record, at_once=len(self.results.models) < _MANY)
                yield self.results.records[record.name]
        finally:
            self.update()

    def add(self, *records: Record, at_once: bool = True) -> None:
        known = dict(self.results.records)
        for record in records:
            known[record.name] = replace(self.kept(record), origin=known[record.name].origin)
        self.results = replace(self.results, models=tuple(known.values()))
        if at_once or time.monotonic() > self._rested:
            self.update()
        absent = [record.name for record in records if record.status is Status.NOT_RUN]
        self._done.update(absent)
        if absent:
            notice(f"[{len(self._done)}/{len(known)}] not run: {one_line(', '.join(absent))}")
        for record in (known[record.name] for record in records if record.name not in absent):
            self._done.add(record.name)
            progress = f"[{len(self._done)}/{len(known)}]"
            notice(f"{progress} {one_line(record.name)}: {record.status}{self._aside(record)}")

    def kept(self, record: Record) -> Record:
        """A record as it is stored: no secret in its free text, and its log, if any, beside it."""
        log, stem = "", f"{self.csv.stem}_logs/{file_name(record.name)}"
        if record.log:
            if (output := logs.tail(Path(record.log)).decode(errors="replace")).strip():
                log = self.write(f"{stem}.log", self._redact(output))
            for path in Path(record.log).with_name(logs.CODE).glob("*.py"):
                code = path.read_text("utf-8", errors="replace")
                self.write(f"{stem}.code/{path.name}", self._redact(code))
        return replace(self._redacted(record), log=log)

    def _redacted(self, part: _Part) -> _Part:
        def clean(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(clean, value))
            if isinstance(value, Cause | Site | Record):
                return self._redacted(value)
            return self._redact(value) if isinstance(value, str) else value

        free = (field.name for field in fields(part) if field.name not in _NOT_FREE)
        return replace(part, **{name: clean(getattr(part, name)) for name in free})

    def write_breaks(self) -> None:
        rows = [
            [record.name, site.reason, f"{site.place}: {site.code}"]
            for record in self.results.models
            for site in record.breaks
        ]
        if rows:
            table = as_csv([["model", "reason", "user_stack"], *rows])
            self.write(f"{self.csv.stem}_graph_breaks.csv", table)
            self.update()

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
            if idle:
                parts.append(f"not applicable: {' '.join(idle)}")
        if speed := Speed.of(record):
            parts.append(f"speedup {speed.speedup:.3f}")
            if speed.has_interval:
                parts.append(f"95% in {speed.low:.3f} to {speed.high:.3f}")
        return f" ({'; '.join([', '.join(parts), *map(one_line, record.notes)])})" if parts else ""
