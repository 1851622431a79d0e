"""A run's two files: upstream's CSV, and beside it our JSON file of everything else."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from compilegate_runner.protocol import PROBES, SAMPLE, SEED
from compilegate_runner.records import Record, Trait

from ..catalog.recordings import Watched
from ..gate.checks import Check, Name, checks_of
from ..gate.judge import Finding
from ..gate.scope import Scope
from ..gate.worse import Target
from ..options.derived import as_values, from_values, spell
from ..options.table import Options
from ..support.errors import UsageError, require_version
from ..support.files import MEGABYTE, as_json, read_json, shown, write_together
from ..support.sheets import as_csv
from ..upstream.csv_files import result_rows
from .migration import results_from_version_1
from .targets import Key

FORMAT, VERSION = "compilegate-results", 2
_LIMIT = 64 * MEGABYTE
_MARKS = (FORMAT.encode(), b'"whole_suite"')  # two, so that one damaged byte cannot disown a file


@dataclass(frozen=True)
class Place:
    """Where a run stands in its session, so that a report can tell what is missing."""

    config: str = ""
    shard: int = 1
    shards: int = 1
    runs: tuple[str, ...] = ()
    pins: str = ""
    listed_as: str = ""  # the session that replays it, unless its config is no row of a table
    adapted: str = ""
    narrowed: bool = False
    variant: str = ""
    pin_sets: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    study: bool = False

    @property
    def session(self) -> str:
        return f"{self.config}-{self.shard}" if self.config else ""

    @property
    def departure(self) -> str:
        """How the run departed from its config, if it did."""
        overrides = f"overridden by {', '.join(self.overrides)}" if self.overrides else ""
        narrowed = "only selected models ran" if self.narrowed else ""
        return "; ".join(filter(None, [self.adapted, narrowed, overrides]))


@dataclass(frozen=True)
class Results:
    """docs/reference.md describes the JSON. ``models`` lists every planned model from the start."""

    name: str
    suite: str
    task: str
    scope: Scope
    models: tuple[Record, ...]
    place: Place = field(default_factory=Place)
    options: Options = field(default_factory=Options)  # those that a replay needs
    files: tuple[str, ...] = ()  # all else that the run wrote, from the folder of its CSV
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
    targets: Mapping[str, Mapping[str, Target | None]] = field(default_factory=dict)
    gated_values: tuple[tuple[Key, float], ...] = ()
    unmatched: tuple[str, ...] = ()
    core_operators: tuple[str, ...] = ()
    watched: Watched | None = None
    findings: tuple[Finding, ...] | None = None

    @property
    def key(self) -> str:
        """The same for this run in every shard, at every commit and on every machine."""
        owner = self.place.config or f"bench/{self.suite}/{self.task}/{self.scope}"
        return "/".join(filter(None, [owner, self.name, self.place.pins]))

    @cached_property
    def records(self) -> Mapping[str, Record]:
        return {record.name: record for record in self.models}

    @cached_property
    def checks(self) -> Mapping[Name, Check]:
        return checks_of(self.models)

    @cached_property
    def checks_by_model(self) -> Mapping[str, Mapping[str, Check]]:
        """And then by probe."""
        models: dict[str, dict[str, Check]] = {}
        for (model, probe), check in self.checks.items():
            models.setdefault(model, {})[probe] = check
        return models

    @property
    def label(self) -> str:
        """What people call the run."""
        place, scope = self.place, self.scope
        name = scope.mode if self.name.startswith(f"{scope.mode}_") and place.config else self.name
        if place.variant:
            name = f"{place.variant} {scope.mode} {self.task}"
        config = place.config or f"{scope.backend} on {scope.device}"
        pins = place.pins and f"{place.pins} (torch {self.versions.get('torch', 'unknown')})"
        return " ".join(filter(None, [config, name, pins]))

    @property
    def runnable(self) -> str:
        """The session, config or suite that runs it again."""
        return self.place.listed_as or self.place.config or self.suite

    def options_for(self, model: str, probe: str = "") -> Options:
        selector = self.selectors.get(model, model)
        if probe.startswith(SAMPLE):
            selector += f"#{probe.removeprefix(SAMPLE)}"
        probes = Options(probes=(probe if probe in PROBES else "none",)) if probe else Options()
        return self.options | probes | Options(only=(selector,))

    def replay(self, model: str, probe: str = "") -> str:
        if self.place.listed_as:
            start = ["nox", "-s", self.runnable, "--"]
        elif self.place.config:
            start = ["env", f"TEST_CONFIG={self.runnable}", "nox", "-s", "ci", "--"]
        else:
            start = ["compilegate", "bench", self.runnable]
        return shlex.join([*start, *spell(self.options_for(model, probe))])

    def triage(self, model: str, probe: str = "") -> str:
        """The command that locates and shrinks a failure of the model, if one could."""
        check = self.checks.get((model, probe))
        if not (check and check.status.has(Trait.LOCATABLE) and self.task == "accuracy"):
            return ""
        flags = spell(self.options_for(model, probe))
        return shlex.join(["compilegate", "triage", self.runnable, *flags])


def sidecar(csv: Path) -> Path:
    return csv.with_suffix(".json")


def write_results(csv: Path, results: Results, verdict: str = "red") -> None:
    """A run that has not been gated yet is red."""
    document = {"format": FORMAT, "version": VERSION, "key": results.key, **asdict(results)}
    document.update(options=as_values(results.options), verdict=verdict)
    for entry, found in zip(document["findings"] or (), results.findings or (), strict=True):
        entry.update(kind=found.kind, word=found.word, details=found.details)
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
        if document["version"] == 1:
            results_from_version_1(document, path)
        options = from_values(document.pop("options"))
        results = replace(msgspec.convert(document, Results), options=options)
        _require_consistent(results, [entry["kind"] for entry in document["findings"] or ()])
    except (KeyError, TypeError, ValueError, AttributeError, msgspec.ValidationError) as error:
        raise UsageError(f"{shown(path)} is damaged ({error}). Run the benchmark again.") from None
    return results


def is_ours(path: Path) -> bool:
    """Whole or damaged."""
    with path.open("rb") as file:
        data = file.read(_LIMIT if path.stat().st_size <= _LIMIT else 1000)
    return any(mark in data for mark in _MARKS)


def _may_be_ours(path: Path) -> bool:
    """Beside a CSV, a file that is cut short or too large is an error, and not passed over."""
    doubtful = not 64 <= path.stat().st_size <= _LIMIT and path.with_suffix(".csv").exists()
    return doubtful or is_ours(path)


def _require_consistent(results: Results, kinds: list[str]) -> None:
    if not results.models:
        raise ValueError("it lists no model")
    if results.findings is None:
        return
    if [finding.kind for finding in results.findings] != kinds:
        raise ValueError("its findings do not fit their reasons")
    judged = {(finding.name, finding.probe): finding.status for finding in results.findings}
    for (model, probe), check in results.checks.items():
        status = judged.get((model, probe), "pass" if probe else "")
        if status != check.status and (status, check.status) != ("pass", "fell_back"):
            raise ValueError(f"its findings do not fit the record of {model}")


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
