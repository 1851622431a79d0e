"""The cores and memory that this process may really use, container limits included."""

from __future__ import annotations

import math
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path


def cores(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _groups(root, "cpu"):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def free_gigabytes(root: Path = Path("/")) -> float:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [1024 * each for each in _field(root / "proc/meminfo", "MemAvailable:")]
    for group in _groups(root, "memory"):
        # Page cache counts as usage but is given back on demand, so only anonymous memory is spent.
        stat = group / "memory.stat"
        used = sum(_field(stat, "anon") or _field(stat, "total_rss"))
        caps = _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        limits += [cap - used for cap in caps]
    return min(limits) / 1e9


def gigabytes_at_peak(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and its ancestors, in either cgroup version."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            for each in (relative, *relative.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / each


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _field(path: Path, name: str) -> list[int]:
    rows = (line.split() for line in _text(path).splitlines())
    return [int(row[1]) for row in rows if row[:1] == [name]]
