"""Each model's series over commits, and the steps in them."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import ne
from typing import Any, NamedTuple

from ..gate.targets import default_margin
from ..gate.worse import beyond_noise
from ..store.history import Commit, Entry, Point
from ..support.console import one_line


class Metric(NamedTuple):
    """One that is ``of_the_machine`` is compared only with what the same machine measured."""

    field: str
    title: str
    show: Callable[[Any], str]
    differs: Callable[[Any, Any], bool]
    of_the_machine: bool = False
    higher_is_better: bool = False


def _by(margin: float) -> Callable[[float, float], bool]:
    return lambda was, now: abs(now - was) > margin * was


def _intervals_apart(was: Sequence[float], now: Sequence[float]) -> bool:
    least = 1 - default_margin("speedup")
    return now[2] < was[1] * least or was[2] < now[1] * least


METRICS = (
    Metric("status", "status", str, ne),
    Metric("graph_breaks", "graph breaks", str, ne),
    Metric("recompiles", "recompiles", str, ne),
    Metric("cost", "compile cost", "{:,}".format, _by(default_margin("cost")), True),
    Metric(
        "seconds",
        "compile time",
        "{:.1f} s".format,
        lambda was, now: beyond_noise(was, now) or beyond_noise(now, was),
        True,
    ),
    Metric("speedup", "speedup", lambda s: f"{s[0]:.2f}x", _intervals_apart, True, True),
    Metric(
        "memory",
        "memory",
        lambda size: f"{size / 1e6:,.1f} MB",
        _by(default_margin("compression_ratio")),
        True,
    ),
)


@dataclass(frozen=True)
class Step:
    """``since`` is the last commit before ``index`` with a value to compare."""

    index: int
    since: int
    metric: Metric
    was: Any
    now: Any

    @property
    def is_worse(self) -> bool:
        if self.metric.field == "status":
            return bool(self.now != "pass")
        return bool((self.now > self.was) != self.metric.higher_is_better)

    def __str__(self) -> str:
        show, size = self.metric.show, ""
        if self.metric.field in ("cost", "memory") and self.was:
            size = f" ({self.now / self.was - 1:+.1%})"
        return f"{self.metric.title} went from {show(self.was)} to {show(self.now)}{size}"


@dataclass
class Series:
    """One model in one run. ``points`` has each commit's attempts, with their machines."""

    model: str
    label: str
    points: dict[int, list[tuple[str, Point]]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    def values(self, metric: Metric) -> Iterator[tuple[int, str, Any]]:
        """By commit. Of several attempts, the least time counts, and any failure."""
        name = metric.field
        for index, attempts in self.points.items():
            machine, point = attempts[-1]
            value = getattr(point, name)
            if len(attempts) > 1:
                machine, value = _of_attempts(name, attempts)
            if value is not None:
                yield index, machine, value

    def find_steps(self) -> None:
        for metric in METRICS:
            last: dict[str, tuple[int, Any]] = {}
            for index, machine, value in self.values(metric):
                where = machine if metric.of_the_machine else ""
                if where in last and metric.differs(last[where][1], value):
                    self.steps.append(Step(index, last[where][0], metric, last[where][1], value))
                last[where] = index, value


def _of_attempts(name: str, attempts: Sequence[tuple[str, Point]]) -> tuple[str, Any]:
    known = [(m, getattr(point, name)) for m, point in attempts if getattr(point, name) is not None]
    if not known:
        return "", None
    machine = known[-1][0]
    if name == "status":
        statuses = {status for _, status in known}
        return machine, " or ".join(sorted(statuses))
    values = [value for own, value in known if own == machine]
    return machine, min(values) if name == "seconds" else statistics.median_low(values)


@dataclass(frozen=True)
class Trends:
    """``gaps`` and ``bumps`` are by a commit's place in ``commits``."""

    commits: Sequence[Commit]
    series: Sequence[Series]
    gaps: Mapping[int, str]
    bumps: Mapping[int, Sequence[str]]

    @property
    def changes(self) -> list[tuple[Series, Step]]:
        steps = ((series, step) for series in self.series for step in series.steps)
        return sorted(steps, key=lambda change: change[1].index)

    def since(self, step: Step) -> str:
        """Where commits in between have no value, any of them may have made the change."""
        skipped = step.index - step.since > 1
        return f" (since {self.commits[step.since].short})" if skipped else ""


def trends_of(commits: Sequence[Commit], entries: Iterable[Entry]) -> Trends:
    places = {commit.id: index for index, commit in enumerate(commits)}
    series: dict[tuple[str, str], Series] = {}
    pins: dict[str, Mapping[str, str]] = {}
    gaps, bumps, measured = {}, dict[int, dict[str, None]](), set()
    unchecked: list[tuple[int, str, str]] = []
    for entry in sorted(entries, key=lambda entry: (places[entry.commit.id], entry.started)):
        index = places[entry.commit.id]
        if entry.gap:
            gaps[index] = entry.gap
            continue
        measured.add(index)
        unchecked += [(index, entry.key, model) for model in entry.unchecked]
        for name, version in entry.pins.items():
            if (was := pins.get(entry.key, {}).get(name, version)) != version:
                bumps.setdefault(index, {})[f"{name} {was[:20]} to {version[:20]}"] = None
        pins[entry.key] = entry.pins
        for model, point in entry.models.items():
            if (entry.key, model) not in series:
                series[entry.key, model] = Series(model, entry.label)
            series[entry.key, model].points.setdefault(index, []).append((entry.machine, point))
    for each in series.values():
        each.find_steps()
    gaps = {index: gap for index, gap in gaps.items() if index not in measured}
    for index, key, model in dict.fromkeys(unchecked):
        if (key, model) not in series or index not in series[key, model].points:
            gaps[index] = f"{gaps.get(index, '')} {model} could not be checked.".lstrip()
    return Trends(
        commits,
        sorted(series.values(), key=lambda each: (not each.steps, each.label, each.model)),
        gaps,
        {index: list(moved) for index, moved in bumps.items()},
    )


def as_lines(trends: Trends) -> Iterator[str]:
    lines: dict[int, list[str]] = {index: [f"a gap: {gap}"] for index, gap in trends.gaps.items()}
    for index, moved in trends.bumps.items():
        lines.setdefault(index, []).append(f"pins moved: {', '.join(moved)}")
    changes = trends.changes
    for series, step in changes:
        text = f"{series.model} in {series.label}: {step}{trends.since(step)}"
        lines.setdefault(step.index, []).append(text)
    for index in sorted(lines):
        commit = trends.commits[index]
        yield from (
            one_line(f"{commit.short} ({commit.subject[:50]}) {text}") for text in lines[index]
        )
    worse = sum(step.is_worse for _, step in changes)
    yield (
        f"{len(trends.commits)} commits, {len(trends.series)} series, {len(trends.gaps)} gaps; "
        f"changes: {len(changes)}, for the worse: {worse}"
    )
