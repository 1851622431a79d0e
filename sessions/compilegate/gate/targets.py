"""The rules for performance targets."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

from .speed import FEWEST_SAMPLES, median_interval
from .verdict import Kind

MOST_ROUNDS = 4
TARGET_WORDS = MappingProxyType(
    {Kind.FAILED: "REGRESSION", Kind.INCONCLUSIVE: "INCONCLUSIVE", Kind.STALE: "WIN"}
)


class Target(NamedTuple):
    value: float
    margin: float


def default_margin(metric: str) -> float:
    return 0.05 if metric in ("speedup", "compression_ratio") else 0.015


def judge_speedup(rounds: Sequence[Sequence[float]], target: Target) -> tuple[Kind, str]:
    """Each round is one process's ratios of eager to compiled time.

    Samples within a process share its luck with memory and neighbours, so one round can pass a
    model but never fail it: that takes two or more, which all agree.
    """
    least = target.value * (1 - target.margin)
    pooled = [ratio for each in rounds for ratio in each]
    if len(pooled) < FEWEST_SAMPLES:
        return Kind.INCONCLUSIVE, "too few samples for an interval: raise --repeat"
    low, high = median_interval(pooled)
    noise = f"95% in {low:.3f} to {high:.3f}, rounds: {len(rounds)}"
    measured = f"speedup {statistics.median(pooled):.3f} ({noise})"
    text = f"{measured}; the target is {target.value:.3f}, and the least allowed {least:.3f}"
    if low >= least:
        return Kind.PASSED, text
    slow = sum(statistics.median(each) < least for each in rounds)
    agreed = high < least and slow >= max(2, len(rounds) - 1)
    return Kind.FAILED if agreed else Kind.INCONCLUSIVE, text


def judge_exact(metric: str, value: float, target: Target) -> tuple[Kind, str]:
    """For memory and counts, which repeat. A compression ratio is better higher, a count lower."""
    change = value / target.value - 1
    text = f"{metric} is {value:.6g}, {change:+.1%} from its target {target.value:.6g}"
    if metric == "compression_ratio":
        return Kind.FAILED if change < -target.margin else Kind.PASSED, text
    if abs(change) <= target.margin:
        return Kind.PASSED, text
    return Kind.FAILED if change > 0 else Kind.STALE, text
