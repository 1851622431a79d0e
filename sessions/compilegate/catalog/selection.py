"""Which of a suite's models a run plans, with which probes and batch sizes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from compilegate_runner.protocol import Model

from ..options.table import Options
from ..support.errors import UsageError, nearest, unknown
from ..support.files import digest, read_text
from ..support.probes import chosen_probes
from .suites import Entry, Suite

_SLOW_SECONDS = 20

_Part = TypeVar("_Part")
_Done = TypeVar("_Done")


class EmptySelection(UsageError):
    pass


class AllSkipped(EmptySelection):
    """The shard has models, but the suite skips each of them in this run."""


def without_the_empty(
    parts: Iterable[_Part],
    do: Callable[[_Part], _Done],
    is_meant: Callable[[EmptySelection], bool],
) -> list[_Done]:
    """What has no model is left out. It raises if that was not meant, or if nothing is left."""
    done, emptied = [], []
    for part in parts:
        try:
            done.append(do(part))
        except EmptySelection as error:
            emptied.append(error)
    if emptied and not (done and all(map(is_meant, emptied))):
        raise emptied[0]
    return done


@dataclass(frozen=True)
class Selection:
    """``whole`` says that nothing but the shard and the suite's own skips narrowed it."""

    entries: tuple[Entry, ...]
    skipped: Mapping[str, str]
    whole: bool
    unmatched: tuple[str, ...] = ()


def select(suite: Suite, options: Options, *, force_probes: bool) -> Selection:
    """A model's own probes win over those in ``options``, unless those are forced by a flag."""
    shard, shards = partition(options)
    reasons = ((entry.model.name, entry.skipped(options)) for entry in suite.not_always_run)
    skipped = {name: reason for name, reason in reasons if reason}
    if options.only:
        entries = _named(suite, options)
    else:
        entries = [entry for entry in suite.shard(shard, shards) if entry.model.name not in skipped]
    for name in options.exclude_exact:
        if ":" not in name and not suite.has_checkout:
            suite.find(name)
    kept = [entry for entry in entries if _wanted(entry.model, options)]
    if not kept:
        if not suite.entries:
            raise UsageError(
                f"suite {suite.name} has no models of its own. Pass --only file.py:factory."
            )
        if not entries and suite.shard(shard, shards):
            raise AllSkipped(
                f"{suite.name} skips every model of shard {shard}/{shards} in this run. "
                "Pass --no-skip, or use fewer shards."
            )
        raise EmptySelection(
            f"the selection is empty: {suite.name} has no model left in shard {shard}/{shards}. "
            "Loosen --filter or --exclude, or use fewer shards."
        )
    kept = [_with_probes(entry, suite, options, force_probes) for entry in kept]
    if options.time_limit:  # so that each seed spends its time on other models
        kept.sort(key=lambda entry: digest(options.seed, entry.model.name))
    whole = not options.without("run").narrowed
    if not options.batch_size_file:
        return Selection(tuple(kept), skipped, whole)
    names = {*suite.entries, *(entry.model.name for entry in kept)}
    sizes, unmatched = read_batch_sizes(Path(options.batch_size_file), names)
    resized = (
        replace(entry, model=replace(entry.model, forced_batch_size=sizes.get(entry.model.name)))
        for entry in kept
    )
    return Selection(tuple(resized), skipped, whole, unmatched)


def _with_probes(entry: Entry, suite: Suite, options: Options, forced: bool) -> Entry:
    named: Sequence[str] = ()
    own = suite.probes if entry.probes is None else entry.probes
    if options.task in ("performance", "compile_cost"):
        pass
    elif own is not None and not (forced and options.chose("probes")):
        named = own
    elif options.chose("probes") or options.task != "accuracy":
        named = options.probes
    elif suite.usual_probes:
        named = suite.usual_probes
    elif entry.model.source in ("op", "fused"):
        pass
    elif (entry.model.dtype or options.dtype) in ("bfloat16", "float16", "amp"):
        # In so few bits, the error of a whole model would hide that of one layer.
        return replace(entry, model=replace(entry.model, probes=("layers",)))
    return replace(entry, model=replace(entry.model, **chosen_probes(named)._asdict()))


def partition(options: Options) -> tuple[int, int]:
    """The shard, counted from 1, and the number of shards."""
    total, index = options.total_partitions, options.partition_id
    if total is None and index is None:
        return 1, 1
    if total is None or index is None or index >= total:
        raise UsageError("pass --total-partitions N together with a --partition-id from 0 to N-1.")
    return index + 1, total


def _named(suite: Suite, options: Options) -> list[Entry]:
    found = (suite.find(name) for name in options.only)
    entries = list({(entry.model.name, entry.model.target): entry for entry in found}.values())
    uses = Counter(entry.model.name for entry in entries)
    return [
        replace(entry, model=replace(entry.model, name=entry.selector))
        if entry.selector and uses[entry.model.name] > 1
        else entry
        for entry in entries
    ]


def _wanted(model: Model, options: Options) -> bool:
    def matches(pattern: str) -> bool:
        return re.search(pattern, model.name, re.IGNORECASE) is not None

    return (
        (not options.filter or any(map(matches, options.filter)))
        and not any(map(matches, options.exclude))
        and model.name not in options.exclude_exact
        and not (options.fast and model.seconds > _SLOW_SECONDS)
    )


_ROW = re.compile(r'\s*"?(.+?)"?\s*[,;\t]\s*"?([1-9]\d*)(?:\.00?)?"?[\s,;]*')


def read_batch_sizes(path: Path, models: Collection[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each model's size, and a message for each row that names no model."""
    spellings = {name.casefold(): name for name in models}
    sizes: dict[str, int] = {}
    unmatched = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        where = f"{path}, line {number}"
        if not line.strip(" ,;\t") or line.lstrip().startswith("#"):
            continue
        if row := _ROW.fullmatch(line):
            name = row[1] if row[1] in models else spellings.get(row[1].casefold(), row[1])
            if sizes.setdefault(name, int(row[2])) != int(row[2]):
                raise UsageError(f"{where}: {name} has two sizes. Keep one.")
            if name not in models:
                unmatched.append(str(unknown("model", name, models, where)))
        elif sizes or not _is_heading(line, models):
            raise UsageError(f"{where}: write name,size, with a whole size.")
    if not sizes:
        raise UsageError(f"{path} has no batch sizes. Write one name,size on each line.")
    return sizes, tuple(unmatched)


def _is_heading(line: str, models: Collection[str]) -> bool:
    first = re.split(r"[\s,;:=]+", line.strip().replace('"', ""))[0]
    has_size = re.fullmatch(r'\S+[\s,;]+"?[-\d]\S*\s*', line)
    return not (has_size or nearest(first, models, 0.8))
