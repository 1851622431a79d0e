"""Which of a suite's models a run plans."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from compilegate_runner.protocol import Model

from ..support.errors import UsageError
from ..support.files import read_text
from .options import Options
from .shards import shard_of
from .suites import Entry, Suite

_SLOW_SECONDS = 20


class EmptySelection(UsageError):
    pass


@dataclass(frozen=True)
class Selection:
    """``whole`` says that nothing but the shard and the suite's own skips narrowed it."""

    entries: tuple[Entry, ...]
    skipped: Mapping[str, str]
    whole: bool


def select(suite: Suite, options: Options) -> Selection:
    shard, shards = partition(options)
    skipped = {name: each.reason for name, each in suite.entries.items() if not each.default}
    if options.only:
        entries = _named(suite, options)
    else:
        settings = options.settings()
        skips = {each.model.name: each.skipped(settings) for each in suite.defaults()}
        skipped.update({name: why for name, why in skips.items() if why and not options.no_skip})
        models = shard_of([each.model for each in suite.defaults()], shard, shards)
        entries = [suite.entries[each.name] for each in models if each.name not in skipped]
    for name in options.exclude_exact:
        if ":" not in name and not suite.has_checkout:
            suite.find(name)
    kept = [each for each in entries if _wanted(each.model, options)]
    if not kept:
        if not suite.entries:
            raise UsageError(
                f"suite {suite.name} has no models of its own. Pass --only file.py:factory."
            )
        raise EmptySelection(
            f"the selection is empty: {suite.name} has no model left in shard {shard}/{shards}. "
            "Loosen --filter or --exclude, or use fewer shards."
        )
    whole = not (
        options.only or options.filter or options.exclude or options.exclude_exact or options.fast
    )
    return Selection(tuple(_resized(kept, options.batch_size_file)), skipped, whole)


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
    entries = list({(each.model.name, each.model.target): each for each in found}.values())
    uses = Counter(each.model.name for each in entries)
    return [
        replace(each, model=replace(each.model, name=each.selector))
        if each.selector and uses[each.model.name] > 1
        else each
        for each in entries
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


def _resized(entries: list[Entry], file: str) -> list[Entry]:
    sizes = {}
    for number, line in enumerate(read_text(Path(file)).split("\n") if file else (), start=1):
        row = re.fullmatch(r'\s*"?(.+?)"?\s*[,;\t]\s*"?([1-9]\d*)(?:\.0+)?"?[\s,;]*', line)
        if row:
            sizes[row[1]] = int(row[2])
        elif line.strip(" ,;\t") and not line.lstrip().startswith("#") and sizes:
            raise UsageError(f"{file}, line {number}: write name,size, with a whole size.")
    if file and not sizes:
        raise UsageError(f"{file} has no batch sizes. Write one name,size on each line.")
    return [
        replace(each, model=replace(each.model, forced_batch_size=sizes.get(each.model.name)))
        for each in entries
    ]
