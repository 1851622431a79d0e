"""The store of past results. No file is ever changed, so that two stores merge by copying."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from compilegate_runner.records import Status, Trait

from ..gate.checks import Check
from ..support.console import notice
from ..support.errors import UsageError, require_version
from ..support.files import MEGABYTE, digest, read_json, shown, write_text
from ..support.secrets import redact
from .migration import entry_from_version_1
from .results import Results

VERSION = 2
USUAL_STORE = Path(".compilegate", "history")  # from a project's root
_LIMIT = 16 * MEGABYTE


@dataclass(frozen=True)
class Commit:
    id: str
    time: int
    subject: str

    @property
    def short(self) -> str:
        return self.id[:10]


@dataclass(frozen=True)
class Case:
    """One model in one run of a config or a suite. The other fields say how to run it again."""

    config: str
    run: str
    model: str
    session: str = field(default="", compare=False)
    run_name: str = field(default="", compare=False)
    selector: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.model} in {self.session}, {self.run}"


def cases_of(run: Results) -> Iterator[Case]:
    place = run.place
    name = f"{run.name} with {place.pins}" if place.pin_sets else run.name
    config, session = place.config or run.suite, place.session or run.suite
    for model in run.records:
        yield Case(config, name, model, session, run.name, run.selectors.get(model, model))


def status_of(checks: Mapping[str, Check]) -> Status:
    """That of a model's first check that fails."""
    failures = (check.status for check in checks.values() if check.status is not Status.PASS)
    return next(failures, Status.PASS)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One shard of one run at one commit; or, with a ``gap``, why nothing could be run there.

    ``selection`` is a digest of what `history` was asked to run, and ``runs`` how many entries
    that made. Times and costs are comparable only on the same ``machine``. The ``unchecked``
    models met a failure of the machine's.
    """

    version: int = VERSION
    commit: Commit
    started: str = ""
    key: str = ""
    label: str = ""
    machine: str = ""
    pins: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, Mapping[str, Check]] = field(default_factory=dict)
    cases: tuple[Case, ...] = ()
    unchecked: tuple[str, ...] = ()
    selection: str = ""
    runs: int = 1
    gap: str = ""


def entry_of(results: Results, commit: Commit) -> Entry:
    hardware, models = results.hardware, dict(results.checks_by_model)
    metrics = {check.cost[0] for check in results.checks.values() if check.cost}
    parts = [hardware.get(name) for name in ("device_name", "cpu", "cores", "compiler")]
    python = results.versions.get("python", "").rpartition(".")[0]
    unmeasured = [record for record in results.models if record.status.has(Trait.UNMEASURED)]
    for record in unmeasured:
        del models[record.name]
    return Entry(
        commit=commit,
        started=results.started,
        key=series_key(results),
        label=results.label,
        machine=digest(parts, python, "compile_time_instruction_count" in metrics),
        pins=results.pin_labels,
        models=models,
        cases=tuple(cases_of(results)),
        unchecked=tuple(r.name for r in unmeasured if r.status is not Status.NOT_RUN),
    )


def series_key(results: Results) -> str:
    """A session that was adapted, or given another backend or dtype, is another series."""
    checked = [
        results.settings.get(name) for name in ("batch_size", "inductor_config", "backend_options")
    ]
    return f"{results.key} {results.scope} {digest(checked)[:6]}"


def gap_at(commit: Commit, selection: str, reason: str) -> Entry:
    return Entry(commit=commit, selection=selection, gap=redact(reason))


def add(store: Path, entry: Entry, run_id: str = "") -> bool:
    """False if the store has that run already."""
    path = store / entry.commit.id[:2] / entry.commit.id / f"{digest(run_id or uuid.uuid4())}.json"
    if not (known := path.exists()):
        write_text(path, json.dumps(asdict(entry), separators=(",", ":")) + "\n")
    return not known


def entries(store: Path, commits: Iterable[str] | None = None) -> Iterator[Entry]:
    """Those of the given commits, or all. A damaged file is named, and passed over."""
    folders = store.glob("??/*/") if commits is None else (store / c[:2] / c for c in commits)
    for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
        try:
            yield _read(path)
        except (UsageError, KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            notice(f"skipping {shown(path)}, which cannot be read: {error}")


def _read(path: Path) -> Entry:
    document = read_json(path, _LIMIT)
    require_version(document["version"], VERSION, "it")
    if document["version"] == 1:
        entry_from_version_1(document)
    entry = msgspec.convert(document, Entry)
    if entry.commit.id != path.parent.name:
        raise UsageError("it is in another commit's folder")
    return entry
