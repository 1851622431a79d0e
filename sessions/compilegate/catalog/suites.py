"""Suites: named lists of models, with the pins that they need."""

from __future__ import annotations

import heapq
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.protocol import RECORDED, SAMPLED, Model
from compilegate_runner.watching.calls import Call

from ..gate.checks import COUNTS
from ..options.derived import anchor, require_file
from ..options.table import Options
from ..support.errors import UsageError, unknown
from ..support.probes import chosen_probes
from ..support.tables import field_types, keyed, read_row
from .durations import Duration
from .suite_rows import ModelRow, Skip, SuiteRow

# The key that names a model: the runner's word for that source, and the pins that it needs.
_SOURCES = MappingProxyType(
    {
        "factory": ("factory", ()),
        "torchvision": ("torchvision", ("vision",)),
        "timm": ("timm", ("vision", "timm")),
        "huggingface": ("transformers", ("huggingface",)),
        "torchtext": ("torchtext", ("text",)),
        "nn": ("sample", ()),
        "op": ("op", ()),
        "fused": ("fused", ()),
        "checkout": ("checkout", ("torchbench",)),
    }
)


@dataclass(frozen=True)
class Entry:
    model: Model
    default: bool = True
    skips: tuple[Skip, ...] = ()
    requirements: tuple[str, ...] = ()
    reason: str = ""
    listed: bool = True
    probes: tuple[str, ...] | None = None  # its own, which a config's do not replace
    budgets: Mapping[str, int] = field(default_factory=dict)
    selector: str = ""  # what --only takes to run this model, where that is not its name
    calls: tuple[Call, ...] = ()  # those that were recorded of it

    def skipped(self, options: Options) -> str:
        """Why the model is not planned with these options, if it is not."""
        if not self.default:
            return self.reason or "it runs only when named"
        skips = () if options.no_skip else self.skips
        return next((skip.reason for skip in skips if skip.applies(options)), "")


@dataclass(frozen=True)
class Suite:
    name: str
    report_name: str
    pins: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    project: Path | None = None
    entries: Mapping[str, Entry] = field(default_factory=dict)
    probes: tuple[str, ...] | None = None  # the user's choice, which a config's do not replace
    usual_probes: tuple[str, ...] = ("default",)  # when nothing names any
    template: Entry | None = None  # for a recorded subject that has no row
    _splits: dict[int, list[list[Model]]] = field(default_factory=dict, init=False, compare=False)

    def shard(self, shard: int, shards: int) -> list[Entry]:
        """``shard`` counts from 1. The split is kept, since a plan asks for every shard of it."""
        if shards not in self._splits:
            self._splits[shards] = split([entry.model for entry in self.defaults()], shards)
        names = sorted(model.name for model in self._splits[shards][shard - 1])
        return [self.entries[name] for name in names]

    @cached_property
    def not_always_run(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.skips or not entry.default]

    @property
    def has_checkout(self) -> bool:
        """Can any model of the TorchBench checkout be named, whether or not it has a row?"""
        return "torchbench" in self.pins

    @property
    def is_open(self) -> bool:
        """May it run models that it does not list?"""
        return self.has_checkout or bool(self.template) or not self.entries

    def defaults(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.default]

    def find(self, name: str) -> Entry:
        """A row of the table, or a model of the user's own, given as a reference."""
        if name in self.entries:
            return self.entries[name]
        row, _, number = name.rpartition("#")
        if number.isdecimal() and row in self.entries and self.entries[row].model.source in SAMPLED:
            entry = self.entries[row]
            return replace(entry, model=replace(entry.model, name=name, samples=(int(number),)))
        seconds, gigabytes, _ = Duration()
        if ":" not in name:
            if self.has_checkout and name.isidentifier():
                model = Model(name, "checkout", name, 4, seconds=seconds, gigabytes=gigabytes)
                return Entry(model, listed=False)
            if len(parts := name.replace(",", " ").split()) > 1 and parts[0] in self.entries:
                raise UsageError(f"{name[:80]!r} is several models. Repeat the flag for each.")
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


def parse_suite(
    name: str,
    table: object,
    where: str,
    root: Path,
    durations: Mapping[tuple[str, str], Duration],
) -> Suite:
    row = read_row(SuiteRow, table, where)
    defaults = keyed(row.defaults, f"{where}, defaults", field_types(ModelRow))
    chosen_probes(row.probes or (), where)
    measured = [durations[name, model] for model in row.models if (name, model) in durations]
    estimate = Duration(*map(statistics.median, zip(*measured, strict=True)))
    entries, pins = {}, ["torch", *row.pins]
    for model, value in row.models.items():
        here = f"{where}, {model}"
        keys = keyed(
            {"factory": value} if isinstance(value, str) else value, here, field_types(ModelRow)
        )
        parsed = read_row(ModelRow, {**defaults, **keys}, here)
        entries[model], needs = _entry(
            model, parsed, here, root, durations.get((name, model), estimate), name == RECORDED
        )
        pins += needs
    template = None
    if name == RECORDED:
        template, _ = _entry("", read_row(ModelRow, defaults, where), where, root, estimate, True)
    if not isinstance(row.project, bool | str):
        raise UsageError(f"{where}: project is {row.project!r}, but must be true or a folder.")
    folder = root / ("." if row.project is True else row.project or "")
    return Suite(
        name,
        row.report_name or name,
        tuple(dict.fromkeys(pins)),
        row.requirements,
        None if row.project is False else folder.resolve(),
        MappingProxyType(entries),
        probes=row.probes,
        template=template,
    )


def _entry(
    name: str, row: ModelRow, where: str, root: Path, duration: Duration, is_recorded: bool
) -> tuple[Entry, tuple[str, ...]]:
    """A model, and the pins that it needs."""
    named = [key for key in _SOURCES if getattr(row, key) is not None]
    if is_recorded and named:
        raise UsageError(f"{where}: a recorded call has no {named[0]}. Use another suite for it.")
    if not is_recorded and len(named) != 1:
        raise UsageError(f"{where}: give exactly one of {', '.join(_SOURCES)}.")
    source, pins = (RECORDED, ()) if is_recorded else _SOURCES[named[0]]
    target = "" if is_recorded else getattr(row, named[0])
    if source == "factory" and ":" not in target:
        raise UsageError(
            f"{where}: {target!r} is not file.py:factory or module:factory. "
            f'For a library\'s model, write {{ timm = "{target}" }} or the like.'
        )
    if source in ("timm", "transformers") and (root / target).is_dir():
        target = str((root / target).resolve())
    if not all(skip.reason for skip in row.skip):
        raise UsageError(f"{where}: a skip needs a reason.")
    shared = {key: value for key, value in vars(row).items() if key in Model.__dataclass_fields__}
    shared.update(loss=anchor(row.loss, root), script=anchor(row.script, root))
    shared.update(chosen_probes(row.probes or (), where)._asdict(), **duration._asdict())
    limits = {name: getattr(row, count.budget) for name, count in COUNTS.items() if count.budget}
    budgets = {name: limit for name, limit in limits.items() if limit is not None}
    model = Model(name, source, anchor(target, root), **shared)
    return Entry(
        model,
        row.default,
        row.skip,
        row.requirements,
        row.reason,
        probes=row.probes,
        budgets=budgets,
    ), pins


def split(models: Sequence[Model], shards: int) -> list[list[Model]]:
    """Deal the longest model first, each to the shard with the least work so far.

    The split is the same on every machine. Models that need a checkout go first, and the others
    fill up: no shard may take more than its share of those, plus one, so that each keeps enough
    to run where the checkout is out of reach.
    """
    parts: list[list[Model]] = [[] for _ in range(shards)]
    seconds = [0.0] * shards
    for needs_checkout in (True, False):
        group = [model for model in models if (model.source == "checkout") == needs_checkout]
        mixed = len(group) < len(models) and not needs_checkout
        room = [-(-len(group) // shards) + 1 if mixed else len(group)] * shards
        least_busy = sorted((seconds[index], len(parts[index]), index) for index in range(shards))
        for model in sorted(group, key=lambda model: (-model.seconds, model.name)):
            *_, index = heapq.heappop(least_busy)
            parts[index].append(model)
            seconds[index] += model.seconds
            room[index] -= 1
            if room[index]:
                heapq.heappush(least_busy, (seconds[index], len(parts[index]), index))
    return parts
