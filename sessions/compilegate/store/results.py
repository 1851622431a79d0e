"""A run's two files: upstream's CSV, and beside it our JSON record of everything else."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from compilegate_runner.protocol import SEED
from compilegate_runner.records import Record
from compilegate_runner.triage.findings import LOCATABLE

from ..gate.scope import Scope
from ..gate.verdict import Finding, Kind, Verdict
from ..support.errors import UsageError, require_version
from ..support.files import MEGABYTE, as_json, read_json, shown, write_together
from ..support.sheets import as_csv
from ..upstream.csv_files import result_rows
from .migration import fill_in
from .targets import Key

FORMAT, VERSION = "compilegate-results", 1
_LIMIT = 256 * MEGABYTE
_MARKS = (FORMAT.encode(), b'"whole_suite"')  # two, so that one damaged byte cannot disown a file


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
    pin_sets: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    study: bool = False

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
    root: str = ""
    commit: str = ""
    dirty: bool = False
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
    require_baseline: bool = False
    pin_set: str = "default"
    pins: Mapping[str, str] = field(default_factory=dict)
    pin_labels: Mapping[str, str] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    strict: bool = False
    targets: tuple[Finding, ...] = ()
    gated_values: tuple[tuple[Key, float], ...] = ()
    unmatched: tuple[str, ...] = ()
    findings: tuple[Finding, ...] | None = None

    @property
    def key(self) -> str:
        """The same for this run in every shard, at every commit and on every machine."""
        owner = self.place.config or f"bench/{self.suite}/{self.task}/{self.scope}"
        return "/".join(filter(None, [owner, self.name, self.place.pins]))

    @property
    def records(self) -> dict[str, Record]:
        return {record.name: record for record in self.models}

    def verdict(self) -> Verdict:
        """As the run itself judged. One that never got that far is red."""
        if self.findings is not None:
            return Verdict(self.findings, self.strict, self.unmatched)
        details = ("the run ended before it was gated",)
        return Verdict(
            tuple(Finding(n, Kind.FAILED, "FAIL", "unfinished", details) for n in self.records)
        )

    def replay(self, model: str, probe: str = "") -> str:
        return shlex.join(self._replay(model, probe))

    def _replay(self, model: str, probe: str) -> list[str]:
        selector = self.selectors.get(model, model)
        only = [f"--only={selector}"] if selector.startswith("-") else ["--only", selector]
        words = list(self.place.replay)
        while probe and "--probes" in words:
            del words[(at := words.index("--probes")) : at + 2]
        return [*words, *["--probes", probe] * bool(probe), *only] if words else []

    def triage(self, model: str, probe: str = "") -> str:
        """The command that locates and shrinks a failure of the model, if one could."""
        words = self.triage_words(model, probe)
        return shlex.join(["compilegate", "triage", *words]) if words else ""

    def triage_words(self, model: str, probe: str = "") -> list[str]:
        record = next((each for each in self.models if each.name == model), None)
        checks = (record, *record.probes) if record and self.task == "accuracy" else ()
        if not any(each.name == (probe or model) and each.status in LOCATABLE for each in checks):
            return []
        words = self._replay(model, probe)
        if words[:1] == ["env"]:  # a config that is no row of the table, and so has no session
            return [self.place.config, *words[words.index("--") + 1 :]]
        return [word for word in words[2:] if word != "--"]


def sidecar(csv: Path) -> Path:
    return csv.with_suffix(".json")


def write_results(csv: Path, results: Results) -> None:
    document = {"format": FORMAT, "version": VERSION, "key": results.key, **asdict(results)}
    for entry, record in zip(document["models"], results.models, strict=True):
        entry["cause"] = record.cause
    document["verdict"] = results.verdict().word
    rows = result_rows(results.models, results.task, results.scope.device, results.tag)
    write_together({csv: as_csv(rows), sidecar(csv): as_json(document)})


def read_results(path: Path) -> Results | None:
    """None if there is no such file, or it is someone else's JSON, such as upstream's."""
    if not (path.is_file() and _may_be_ours(path)):
        return None
    document = read_json(path, _LIMIT)
    if not isinstance(document, dict) or not (
        document.get("format") == FORMAT or {"place", "whole_suite"} <= document.keys()
    ):
        return None
    try:
        require_version(document["version"], VERSION, shown(path))
        results = msgspec.convert(fill_in(document, path), Results)
        _require_consistent(results)
    except (KeyError, TypeError, ValueError, AttributeError, msgspec.ValidationError) as error:
        raise UsageError(f"{shown(path)} is damaged ({error}). Run the benchmark again.") from None
    return results


def _may_be_ours(path: Path) -> bool:
    """Beside a CSV, a file that is cut short or too large is an error, and not passed over."""
    size = path.stat().st_size
    if not 64 <= size <= _LIMIT and path.with_suffix(".csv").exists():
        return True
    with path.open("rb") as file:
        data = file.read(_LIMIT if size <= _LIMIT else 1000).replace(b"\0", b"")
    return any(mark in data for mark in _MARKS)


def _require_consistent(results: Results) -> None:
    if not results.models:
        raise ValueError("it lists no model")
    if results.findings is not None:
        judged = {(each.name, each.probe): each.status for each in results.findings}
        for record in results.models:
            status = judged.get((record.name, record.causes[0].probe if record.causes else ""))
            if status not in (record.status, "missing", "no_graph"):
                raise ValueError(f"its findings do not fit the record of {record.name}")


def find_results(paths: Iterable[Path], *, may_be_empty: bool = False) -> dict[Path, Results]:
    """Every run under the given files and folders but those of studies, by its CSV's path."""
    found = {}
    for path in paths:
        if not (path.exists() or may_be_empty):
            raise UsageError(f"{shown(path)} does not exist. Name a results file or folder.")
        candidates = sorted(path.rglob("*.json")) if path.is_dir() else [sidecar(path)]
        here = {
            candidate.resolve().with_suffix(".csv"): results
            for candidate in candidates
            if (results := read_results(candidate)) and not results.place.study
        }
        if not (here or may_be_empty):
            raise UsageError(
                f"{shown(path)} holds no compilegate results. "
                "Keep each CSV together with the JSON file of the same name."
            )
        found.update(here)
    return found
