"""The store of past results. No file is ever changed, so that two stores merge by copying."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from compilegate_runner.records import NOT_MEASURED, Record, Status

from ..gate.outcomes import Outcome
from ..gate.worse import cold_seconds
from ..support.console import notice
from ..support.errors import UsageError, require_version
from ..support.files import MEGABYTE, digest, read_text, shown, write_text
from ..support.secrets import redact
from .results import Results

VERSION = 1
USUAL_STORE = Path(".compilegate", "history")  # from a project's root
_LIMIT = 16 * MEGABYTE


class Commit(msgspec.Struct, frozen=True):
    id: str
    time: int
    subject: str

    @property
    def short(self) -> str:
        return self.id[:10]


class Point(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One model in one run. ``speedup`` has its interval, and ``memory`` is in bytes."""

    status: str
    graph_breaks: int | None = None
    recompiles: int | None = None
    cost: int | None = None
    seconds: float | None = None
    speedup: tuple[float, float, float] | None = None
    memory: int | None = None

    @classmethod
    def of(cls, record: Record) -> Point:
        outcome = Outcome.of(record)
        if record.status is not Status.PASS:
            return cls(record.status.value)
        speed = None if record.reused else outcome.speed
        return cls(
            record.status.value,
            outcome.graph_breaks,
            outcome.recompiles,
            outcome.cost and outcome.cost[1],
            cold_seconds(record),
            (speed.speedup, speed.low, speed.high) if speed and speed.has_interval else None,
            speed.compiled_bytes if speed else None,
        )


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """One shard of one run at one commit; or, with a ``gap``, why nothing could be run there.

    ``selection`` is a digest of what `history` was asked to run, and ``runs`` how many entries
    that made. Times and costs are comparable only on the same ``machine``. The ``unchecked``
    models met a failure of the machine's.
    """

    version: int
    commit: Commit
    started: str = ""
    key: str = ""
    label: str = ""
    machine: str = ""
    pins: dict[str, str] = {}
    models: dict[str, Point] = {}
    unchecked: tuple[str, ...] = ()
    selection: str = ""
    runs: int = 1
    gap: str = ""


def entry_of(results: Results, commit: Commit, label: str) -> Entry:
    hardware, versions = results.hardware, results.versions
    metrics = {record.measurements.get("metric") for record in results.models} - {None}
    parts = [hardware.get(name) for name in ("device_name", "cpu", "cores", "compiler")]
    python = versions.get("python", "").rpartition(".")[0]
    meant = [record for record in results.models if record.status is not Status.NOT_RUN]
    return Entry(
        version=VERSION,
        commit=commit,
        started=results.started,
        key=series_key(results),
        label=label,
        machine=digest(parts, python, "compile_time_instruction_count" in metrics),
        pins=pins_of(results),
        models={r.name: Point.of(r) for r in meant if r.status not in NOT_MEASURED},
        unchecked=tuple(r.name for r in meant if r.status in NOT_MEASURED),
    )


def pins_of(results: Results) -> dict[str, str]:
    return dict(results.pin_labels or {"torch": results.versions.get("torch", "")})


def series_key(results: Results) -> str:
    """A session that was adapted, or given another backend or dtype, is another series."""
    checked = [
        results.settings.get(name) for name in ("batch_size", "inductor_config", "backend_options")
    ]
    return f"{results.key} {results.scope} {digest(checked)[:6]}"


def gap_at(commit: Commit, selection: str, reason: str) -> Entry:
    return Entry(version=VERSION, commit=commit, selection=selection, gap=redact(reason))


def add(store: Path, entry: Entry, run_id: str = "") -> bool:
    """False if the store has that run already."""
    path = store / entry.commit.id[:2] / entry.commit.id / f"{digest(run_id or uuid.uuid4())}.json"
    if not (known := path.exists()):
        write_text(path, msgspec.json.encode(entry).decode() + "\n")
    return not known


def entries(store: Path, commits: Iterable[str] | None = None) -> Iterator[Entry]:
    """Those of the given commits, or all. A damaged file is named, and passed over."""
    folders = store.glob("??/*/") if commits is None else (store / c[:2] / c for c in commits)
    decoder = msgspec.json.Decoder(Entry)
    for folder in (each for each in folders if each.is_dir()):
        for path in sorted(folder / name for name in os.listdir(folder) if name.endswith(".json")):
            try:
                entry = decoder.decode(read_text(path, _LIMIT))
                require_version(entry.version, VERSION, "it")
                if entry.commit.id != folder.name:
                    raise UsageError("it is in another commit's folder")
            except (UsageError, msgspec.DecodeError) as error:
                notice(f"skipping {shown(path)}, which cannot be read: {error}")
            else:
                yield entry
