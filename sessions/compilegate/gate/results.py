"""A run's two files: upstream's CSV, and beside it our JSON record of everything else."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import COUNTERS, SEED, Record, Status

from ..support.console import redact
from ..support.errors import UsageError, require_version
from ..support.files import as_json, read_json, shown, write_together
from ..support.sheets import as_csv
from .scope import Scope
from .speed import Speed
from .verdict import Finding, Kind, Verdict

FORMAT, VERSION = "compilegate-results", 1
_SPEED_COLUMNS = (
    *("speedup", "abs_latency", "compilation_latency"),
    *("compression_ratio", "eager_peak_mem", "dynamo_peak_mem"),
)


@dataclass(frozen=True)
class Place:
    """Where a run stands in its session, so that a report can tell what is missing."""

    config: str = ""
    shard: int = 1
    shards: int = 1
    runs: tuple[str, ...] = ()
    pins: str = ""
    replay: tuple[str, ...] = ()
    adapted: str = ""
    narrowed: bool = False
    variant: str = ""

    @property
    def session(self) -> str:
        return f"{self.config}-{self.shard}" if self.config else ""


@dataclass(frozen=True)
class Results:
    """docs/formats.md describes the JSON. ``models`` lists every planned model from the start."""

    name: str
    suite: str
    task: str
    scope: Scope
    models: tuple[Record, ...]
    place: Place = field(default_factory=Place)
    run_id: str = ""
    started: str = ""
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = SEED
    tag: str = ""
    whole_suite: bool = False
    skipped: Mapping[str, str] = field(default_factory=dict)
    selectors: Mapping[str, str] = field(default_factory=dict)
    budgets: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    baselines: str = ""
    pin_set: str = "default"
    pins: Mapping[str, str] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    strict: bool = False
    findings: tuple[Finding, ...] | None = None

    @property
    def finished(self) -> bool:
        return all(each.status is not Status.UNFINISHED for each in self.models)

    @property
    def records(self) -> dict[str, Record]:
        return {each.name: each for each in self.models}

    def verdict(self) -> Verdict:
        """As the run itself judged. One that never got that far is red."""
        if self.findings is not None:
            return Verdict(self.findings, self.strict)
        details = ("the run ended before it was gated",)
        return Verdict(
            tuple(
                Finding(each.name, Kind.FAILED, "FAIL", "unfinished", details)
                for each in self.models
            )
        )

    def replay(self, model: str) -> str:
        selector = self.selectors.get(model, model)
        only = [f"--only={selector}"] if selector.startswith("-") else ["--only", selector]
        return shlex.join([*self.place.replay, *only]) if self.place.replay else ""


def sidecar(csv: Path) -> Path:
    return csv.with_suffix(".json")


def write_results(csv: Path, results: Results) -> None:
    findings = results.findings and [each._asdict() for each in results.findings]
    document = {
        "format": FORMAT,
        "version": VERSION,
        **asdict(results),
        "scope": results.scope._asdict(),
        "findings": findings,
        "verdict": results.verdict().word,
    }
    write_together({csv: redact(as_csv(_rows(results))), sidecar(csv): redact(as_json(document))})


def _rows(results: Results) -> Iterable[list[object]]:
    if results.task in ("tests", "cachebench"):  # these have no counters of their own
        yield ["dev", "name", "batch_size", "accuracy"]
        yield from ([results.scope.device, each.name, 0, each.status] for each in results.models)
        return
    timed, tag = results.task == "performance", [results.tag] if results.tag else []
    columns = (
        (*_SPEED_COLUMNS, *COUNTERS) if timed else ("accuracy", *COUNTERS, "compilation_latency")
    )
    yield ["dev", "name", "batch_size", *("tag" for _ in tag), *columns]
    for record in results.models:
        start = [results.scope.device, record.name, record.batch_size, *tag]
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


def read_results(path: Path) -> Results | None:
    """None if there is no such file, or it is someone else's JSON, such as upstream's."""
    if not path.is_file():
        return None
    data = path.read_bytes()
    cut_short = len(data) < 64 and path.with_suffix(".csv").exists()
    if not cut_short and FORMAT.encode() not in data.replace(b"\0", b""):
        return None
    document = read_json(path)
    try:
        require_version(document["version"], VERSION, shown(path))
        return _parse(document)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{shown(path)} is damaged ({error!r}). Run the benchmark again."
        ) from None


def _parse(document: Mapping[str, Any]) -> Results:
    place, findings = document["place"], document["findings"]
    known = {each.name: document[each.name] for each in fields(Results) if each.name in document}
    parts = {
        "scope": Scope(**document["scope"]),
        "models": tuple(map(Record.from_json, document["models"])),
        "place": Place(**{**place, "runs": tuple(place["runs"]), "replay": tuple(place["replay"])}),
        "command": tuple(document["command"]),
        "findings": findings
        and tuple(
            Finding(**{**each, "kind": Kind(each["kind"]), "details": tuple(each["details"])})
            for each in findings
        ),
    }
    return Results(**{**known, **parts})


def find_results(paths: Iterable[Path], *, may_be_empty: bool = False) -> dict[Path, Results]:
    """Every run under the given files and folders, by the path of its CSV."""
    found = {}
    for path in paths:
        if not (path.exists() or may_be_empty):
            raise UsageError(f"{shown(path)} does not exist. Name a results file or folder.")
        candidates = sorted(path.rglob("*.json")) if path.is_dir() else [sidecar(path)]
        here = {each.resolve().with_suffix(".csv"): read_results(each) for each in candidates}
        if not (any(here.values()) or may_be_empty):
            raise UsageError(
                f"{shown(path)} holds no compilegate results. "
                "Keep each CSV together with the JSON file of the same name."
            )
        found.update({csv: results for csv, results in here.items() if results})
    return found
