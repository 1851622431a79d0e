"""Suites: named lists of models, with the pins that they need."""

from __future__ import annotations

import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.protocol import Model, Settings

from ..support.errors import UsageError, unknown
from ..support.tables import Row

MODES = ("inference", "training")
DTYPES = ("float32", "float16", "bfloat16", "amp")

# The key that names a model: the runner's word for that source, and the pins that it needs.
_SOURCES = MappingProxyType(
    {
        "factory": ("factory", ()),
        "torchvision": ("torchvision", ("vision",)),
        "timm": ("timm", ("vision", "timm")),
        "huggingface": ("transformers", ("huggingface",)),
        "torchtext": ("torchtext", ("text",)),
        "checkout": ("checkout", ("torchbench",)),
    }
)
_SUITE_KEYS = ("version", "report_name", "pins", "requirements", "project", "defaults", "models")
_MODEL_KEYS = (
    *_SOURCES,
    *("batch_size", "perf_batch_size", "perf_training_batch_size", "config", "inputs", "tokens"),
    *("weights", "loss", "dynamic_dims", "fixed_batch", "needs_grad", "dtype", "tolerance"),
    *("timeout", "max_graph_breaks", "max_recompiles", "requirements", "default", "skip", "reason"),
    *("max_fallbacks", "training_variant", "dynamo_config"),
)
_INPUTS = ("tokens", "labelled_tokens", "labelled_sequences", "tokens_and_images")
_UNMEASURED = (10.0, 1.0)


@dataclass(frozen=True)
class Skip:
    """Leaves a model out of the plan wherever all the given conditions hold."""

    reason: str
    mode: str = ""
    device: str = ""
    backend: str = ""

    def applies(self, settings: Settings) -> bool:
        conditions = ("mode", "device", "backend")
        return all(getattr(self, each) in ("", getattr(settings, each)) for each in conditions)


@dataclass(frozen=True)
class Entry:
    model: Model
    default: bool = True
    skips: tuple[Skip, ...] = ()
    requirements: tuple[str, ...] = ()
    reason: str = ""
    listed: bool = True
    selector: str = ""  # what --only takes to run this model, where that is not its name

    def skipped(self, settings: Settings) -> str:
        return next((each.reason for each in self.skips if each.applies(settings)), "")


@dataclass(frozen=True)
class Suite:
    name: str
    report_name: str
    pins: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    project: Path | None = None
    entries: Mapping[str, Entry] = field(default_factory=dict)

    @property
    def has_checkout(self) -> bool:
        """Can any model of the TorchBench checkout be named, whether or not it has a row?"""
        return "torchbench" in self.pins

    def defaults(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.default]

    def find(self, name: str) -> Entry:
        """A row of the table, or a model of the user's own, given as a reference."""
        if name in self.entries:
            return self.entries[name]
        seconds, gigabytes = _UNMEASURED
        if ":" not in name:
            if self.has_checkout and name.isidentifier():
                model = Model(name, "checkout", name, 4, seconds=seconds, gigabytes=gigabytes)
                return Entry(model, listed=False)
            if not self.entries:
                raise UsageError(f"unknown model {name!r}. Name one as file.py:factory.")
            raise unknown("model", name, self.entries, f"suite {self.name}")
        upstream = re.fullmatch(r"path:(.+),class:(\w+)", name)
        reference = f"{upstream[1]}:{upstream[2]}" if upstream else name
        target = anchor(reference, Path.cwd())
        require_file(target)
        source, short = "class" if upstream else "factory", target.rpartition(":")[2]
        return Entry(
            Model(short, source, target, seconds=seconds, gigabytes=gigabytes), selector=name
        )


def anchor(reference: str, root: Path) -> str:
    """Make a ``file.py:name`` reference independent of the working directory."""
    place, _, name = reference.rpartition(":")
    return f"{(root / place).resolve()}:{name}" if place.endswith(".py") else reference


def require_file(reference: str) -> None:
    place = Path(reference.rpartition(":")[0])
    if place.suffix == ".py" and not place.is_file():
        raise unknown("file", place, map(str, place.parent.glob("*.py")))


def parse_suite(
    name: str,
    table: object,
    where: str,
    root: Path,
    durations: Mapping[tuple[str, str], tuple[float, float]],
) -> Suite:
    row = Row(table, where, _SUITE_KEYS)
    row.check_version(1)
    defaults = Row(row.mapping("defaults"), f"{where}, defaults", _MODEL_KEYS)
    models = row.mapping("models")
    measured = [durations[name, each] for each in models if (name, each) in durations]
    estimate = tuple(map(statistics.median, zip(*measured, strict=True))) or _UNMEASURED
    entries, pins = {}, ["torch", *row.texts("pins")]
    for model, value in models.items():
        keys = {"factory": value} if isinstance(value, str) else value
        entry, needs = _parse_entry(
            model, Row(keys, f"{where}, {model}", _MODEL_KEYS).over(defaults), root
        )
        seconds, gigabytes = durations.get((name, model), estimate)
        entries[model] = replace(
            entry, model=replace(entry.model, seconds=seconds, gigabytes=gigabytes)
        )
        pins += needs
    project = row.raw("project", False)
    return Suite(
        name,
        row.text("report_name", name),
        tuple(dict.fromkeys(pins)),
        row.texts("requirements"),
        None
        if project is False
        else (root / ("." if project is True else row.text("project"))).resolve(),
        MappingProxyType(entries),
    )


def _parse_entry(name: str, row: Row, root: Path) -> tuple[Entry, tuple[str, ...]]:
    given = [key for key in _SOURCES if key in row]
    if len(given) != 1:
        raise UsageError(f"{row.where}: give exactly one of {', '.join(_SOURCES)}.")
    source, pins = _SOURCES[given[0]]
    target = row.text(given[0])
    if source == "factory" and ":" not in target:
        raise UsageError(
            f"{row.where}: {target!r} is not file.py:factory or module:factory. "
            f'For a library\'s model, write {{ timm = "{target}" }} or the like.'
        )
    if source in ("timm", "transformers") and "/" in target and (root / target).is_dir():
        target = str((root / target).resolve())
    dims = Row(
        row.mapping("dynamic_dims"), row.where, [key.lower() for key in row.mapping("dynamic_dims")]
    )
    model = Model(
        name,
        source,
        anchor(target, root),
        batch_size=row.integer("batch_size"),
        perf_batch_size=row.integer("perf_batch_size"),
        perf_training_batch_size=row.integer("perf_training_batch_size"),
        config=row.mapping("config"),
        inputs=row.choice("inputs", _INPUTS, "tokens"),
        tokens=row.integer("tokens") or 128,
        weights=row.text("weights"),
        loss=anchor(row.text("loss"), root),
        dynamic_dims={
            key: dims.integer(key.lower(), 0) or 0 for key in row.mapping("dynamic_dims")
        },
        fixed_batch=row.flag("fixed_batch"),
        needs_grad=row.flag("needs_grad"),
        training_variant=row.flag("training_variant"),
        dynamo_config=row.mapping("dynamo_config"),
        dtype=row.choice("dtype", (*DTYPES, "float64")),
        tolerance=row.number("tolerance"),
        timeout=row.number("timeout"),
        max_graph_breaks=row.integer("max_graph_breaks", 0),
        max_fallbacks=row.integer("max_fallbacks", 0),
        max_recompiles=row.integer("max_recompiles", 0),
    )
    skips = tuple(map(_parse_skip, row.rows("skip", ("reason", "mode", "device", "backend"))))
    return Entry(
        model, row.flag("default", True), skips, row.texts("requirements"), row.text("reason")
    ), pins


def _parse_skip(row: Row) -> Skip:
    if not row.text("reason"):
        raise UsageError(f"{row.where}: a skip needs a reason.")
    return Skip(
        row.text("reason"), row.choice("mode", MODES), row.text("device"), row.text("backend")
    )
