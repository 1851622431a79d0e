"""One check of one model: what happened in it, or what a baseline row expects of it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple

from compilegate_runner.protocol import SCRIPT
from compilegate_runner.records import Cause, Record, Site, Status, Trait

FEWEST_SAMPLES = 6  # the whole range of fewer holds the median less than 95% of the time


class Count(NamedTuple):
    """A counter that the gate holds. Fewer is better, unless it has a ``least`` share to keep."""

    column: str  # its name in a baseline, and in messages
    budget: str = ""  # the model's key that limits it
    least: float = 0.0


COUNTS = MappingProxyType(
    {
        "breaks": Count("graph_breaks", "max_graph_breaks"),
        "calls_captured": Count("calls_captured", least=0.95),
        "fallbacks_to_eager": Count("fallbacks_to_eager", "max_fallbacks"),
        "recompiles": Count("recompiles", "max_recompiles"),
    }
)
COUNTER_OF_COLUMN = MappingProxyType({count.column: name for name, count in COUNTS.items()})
# Upstream's count of breaks, which is all that its files, and some older ones of ours, have.
UPSTREAM_BREAKS = "graph_breaks"
# A model's name, and one of its probes, or "" for the check of its example.
Name = tuple[str, str]


@dataclass(frozen=True)
class Speed:
    """The speedup has a 95% interval from ``low`` to ``high``."""

    speedup: float
    low: float
    high: float
    seconds: float
    eager_bytes: int
    compiled_bytes: int
    samples: int
    rounds: tuple[float, ...] = ()  # each process's own speedup

    @classmethod
    def of(cls, record: Record) -> Speed | None:
        """None for a model that is wrong: it gets no speedup."""
        found = record.measurements
        agreed = record.status.has(Trait.COUNTED) and not record.status.has(Trait.LOCATABLE)
        if not (agreed and "eager_seconds" in found):
            return None
        return cls(
            statistics.median(ratios(record)),
            *median_interval(ratios(record)),
            statistics.median(found["compiled_seconds"]),
            found["eager_bytes"],
            found["compiled_bytes"],
            len(found["eager_seconds"]),
            tuple(found.get("round_speedups", [statistics.median(ratios(record))])),
        )

    @property
    def has_interval(self) -> bool:
        return self.samples >= FEWEST_SAMPLES

    @property
    def compression(self) -> float:
        return self.eager_bytes / self.compiled_bytes if self.compiled_bytes else 0.0


def ratios(record: Record) -> list[float]:
    """Eager time over compiled time, for each pair of neighbouring samples."""
    found = record.measurements
    return [a / b for a, b in zip(found["eager_seconds"], found["compiled_seconds"], strict=True)]


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median, from order statistics, so that it assumes no distribution.

    Fewer than six samples cannot give one; their whole range is returned.
    """
    ordered, count = sorted(samples), len(samples)
    tail, outside = 1, 0
    while 40 * (tail + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
        tail += math.comb(count, outside)
    return ordered[outside], ordered[count - 1 - outside]


@dataclass(frozen=True, slots=True)
class Check:
    """A count that is absent was not recorded, and is not gated.

    ``seconds`` is how long compiling took, unless a cache or an earlier run had a hand in that.
    """

    status: Status
    counts: Mapping[str, int] = field(default_factory=dict)
    causes: tuple[Cause, ...] = ()
    breaks: tuple[Site, ...] = ()
    failed_guards: tuple[Site, ...] = ()
    caveats: tuple[str, ...] = ()
    speed: Speed | None = None
    cost: tuple[str, int] | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, record: Record) -> Check:
        status, causes, found = record.status, record.causes, record.measurements
        if status is Status.PASS and record.counters.get("recompile_limits_hit"):
            # Stored results have this as a pass, and their CSV says so too.
            status, causes = (
                Status.FELL_BACK,
                (Cause("dynamo hit its recompile limit", "fell back"),),
            )
        kept = (*COUNTS, UPSTREAM_BREAKS, "unique_graphs")
        helped = any(map(record.effects.get, ("kernels_kept", "graph_cache_hits")))
        return cls(
            status,
            with_true_breaks({name: n for name, n in record.counters.items() if name in kept}),
            causes,
            record.breaks,
            record.failed_guards,
            record.caveats,
            Speed.of(record),
            (found["metric"], min(found["counts"])) if "metric" in found else None,
            None if record.reused or helped else record.timings.get("compile") or None,
        )

    def count(self, name: str, beside: Check | None = None) -> int | None:
        """Where this check or the one ``beside`` it has only upstream's breaks, those count."""
        if name == "breaks" and not all(name in check.counts for check in (self, beside or self)):
            return self.counts.get(UPSTREAM_BREAKS, self.counts.get(name))
        return self.counts.get(name)

    @property
    def figures(self) -> dict[str, float]:
        """What a target can be set for."""
        figures: dict[str, float] = dict([self.cost] if self.cost else [])
        if self.speed:
            figures["speedup"] = round(self.speed.speedup, 4)
            figures["compression_ratio"] = round(self.speed.compression, 4)
        return figures

    def as_row(self) -> Check:
        """The part of it that a baseline keeps."""
        if self.status is Status.NOT_APPLICABLE:
            return Check(self.status)
        held = [*COUNTS, *([] if "breaks" in self.counts else [UPSTREAM_BREAKS])]
        counts = {name: self.counts[name] for name in held if name in self.counts}
        return Check(self.status, counts if self.status.has(Trait.COUNTED) else {}, self.causes)


def with_true_breaks(counts: Mapping[str, int]) -> Mapping[str, int]:
    """No breaks are no breaks, however they are counted."""
    return {"breaks": 0, **counts} if counts.get(UPSTREAM_BREAKS) == 0 else counts


def has_counts(name: Name) -> bool:
    """An example and a script each have their own. A probe recompiles on purpose."""
    return name[1] in ("", SCRIPT)


def checks_of(records: Iterable[Record]) -> dict[Name, Check]:
    checks = {}
    for record in records:
        checks[record.name, ""] = Check.of(record.without_probes())
        for probe in record.probes:
            name = record.name, probe.name
            if probe.status is not Status.NOT_APPLICABLE:
                checks[name] = Check.of(probe if has_counts(name) else replace(probe, counters={}))
    return checks
