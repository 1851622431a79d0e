"""A speedup and its confidence interval, from the raw samples of a timed run."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from compilegate_runner.records import Record, Status

FEWEST_SAMPLES = 6  # the whole range of fewer holds the median less than 95% of the time


@dataclass(frozen=True)
class Speed:
    speedup: float
    low: float
    high: float
    seconds: float
    eager_bytes: int
    compiled_bytes: int
    samples: int

    @classmethod
    def of(cls, record: Record) -> Speed | None:
        """None for a model that is wrong: it gets no speedup."""
        found = record.measurements
        if record.status is not Status.PASS or "eager_seconds" not in found:
            return None
        return cls(
            statistics.median(ratios(record)),
            *median_interval(ratios(record)),
            statistics.median(found["compiled_seconds"]),
            found["eager_bytes"],
            found["compiled_bytes"],
            len(found["eager_seconds"]),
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
