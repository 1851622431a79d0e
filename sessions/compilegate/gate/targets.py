"""Performance targets, which belong to the hardware that they were measured on, and their rules."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ..support.files import digest, file_name, locked, write_text
from ..support.sheets import Sheet, as_csv, check_title, title
from .speed import FEWEST_SAMPLES, median_interval
from .verdict import Kind

VERSION = 1
MOST_ROUNDS = 4
TARGET_WORDS = MappingProxyType(
    {Kind.FAILED: "REGRESSION", Kind.INCONCLUSIVE: "INCONCLUSIVE", Kind.STALE: "WIN"}
)
_COLUMNS = ("hardware", "run", "name", "metric", "target", "margin")


class Key(NamedTuple):
    hardware: str
    run: str
    name: str
    metric: str


class Target(NamedTuple):
    value: float
    margin: float


def default_margin(metric: str) -> float:
    return 0.05 if metric in ("speedup", "compression_ratio") else 0.015


def targets_path(layer: Path, pin_set: str) -> Path:
    return layer / file_name(pin_set) / "targets.csv"


def read_targets(path: Path) -> dict[Key, Target]:
    if not path.exists():
        return {}
    sheet, targets = Sheet(path, _COLUMNS), {}
    check_title(sheet, "targets", VERSION)
    for line, (*names, target, margin) in sheet.rows(_COLUMNS):
        key = Key(*(each or "" for each in names))
        value, allowed = sheet.number(line, "target", target), sheet.number(line, "margin", margin)
        if key in targets or not (value and value > 0 and allowed is not None and 0 <= allowed < 1):
            raise sheet.error(
                line, "give each key once, with a target above 0 and a margin below 1"
            )
        targets[key] = Target(value, allowed)
    return targets


def update_targets(path: Path, values: Mapping[Key, float]) -> None:
    with locked(f"targets-{digest(path.resolve())}", "another accept"):
        targets = read_targets(path)
        for key, value in values.items():
            margin = targets[key].margin if key in targets else default_margin(key.metric)
            targets[key] = Target(value, margin)
        rows = [
            [*key, f"{each.value:.12g}", f"{each.margin:g}"]
            for key, each in sorted(targets.items())
        ]
        write_text(path, title("targets", VERSION) + as_csv([_COLUMNS, *rows]))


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
    return Kind.FAILED if high < least and slow >= max(
        2, len(rounds) - 1
    ) else Kind.INCONCLUSIVE, text


def judge_exact(metric: str, value: float, target: Target) -> tuple[Kind, str]:
    """For memory and counts, which repeat. A compression ratio is better higher, a count lower."""
    change = value / target.value - 1
    text = f"{metric} is {value:.6g}, {change:+.1%} from its target {target.value:.6g}"
    if metric == "compression_ratio":
        return Kind.FAILED if change < -target.margin else Kind.PASSED, text
    if abs(change) <= target.margin:
        return Kind.PASSED, text
    return Kind.FAILED if change > 0 else Kind.STALE, text
