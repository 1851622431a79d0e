"""Each model's series over commits, and the steps in them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import ne
from typing import Any, NamedTuple

from ..gate.checks import COUNTS, Check, has_counts
from ..gate.judge import sites
from ..gate.worse import beyond_noise, default_margin, site_signature, slower
from ..store.history import Commit, Entry, status_of
from ..support.console import one_line


class Metric(NamedTuple):
    """One that is ``of_the_machine`` is compared only with what the same machine measured.

    ``read`` also takes the check that the value is to be compared with.
    """

    title: str
    read: Callable[[Check, Check], Any]
    show: Callable[[Any], str] = str
    differs: Callable[[Any, Any], bool] = ne
    of_the_machine: bool = False


def _count(name: str) -> Metric:
    return Metric(COUNTS[name].column.replace("_", " "), lambda check, to: check.count(name, to))


def _by(margin: float) -> Callable[[float, float], bool]:
    return lambda was, now: abs(now - was) > margin * was


def _either_way(is_worse: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda was, now: is_worse(was, now) or is_worse(now, was)


STATUS = Metric("status", lambda check, _: check.status.value)
_COUNTS = {name: _count(name) for name, count in COUNTS.items() if count.budget}
_COST = Metric(
    "compile cost",
    lambda check, _: check.cost and check.cost[1],
    "{:,}".format,
    _by(default_margin("cost")),
    True,
)
_SECONDS = Metric(
    "compile time",
    lambda check, _: check.seconds,
    "{:.1f} s".format,
    _either_way(beyond_noise),
    True,
)
_SPEEDUP = Metric(
    "speedup",
    lambda check, _: check.speed if check.speed and check.speed.has_interval else None,
    "{0.speedup:.2f}x".format,
    _either_way(slower),
    True,
)
_MEMORY = Metric(
    "memory",
    lambda check, _: check.speed and check.speed.compiled_bytes,
    lambda size: f"{size / 1e6:,.1f} MB",
    _by(default_margin("compression_ratio")),
    True,
)
METRICS = (STATUS, *_COUNTS.values(), _COST, _SECONDS, _SPEEDUP, _MEMORY)


class Point(NamedTuple):
    machine: str
    check: Check
    value: Any


@dataclass(frozen=True)
class Step:
    """``since`` is the last commit before ``index`` with a value to compare."""

    index: int
    since: int
    metric: Metric
    was: Any
    now: Any
    sites: tuple[str, ...]  # of the breaks or the recompiles that it added

    @property
    def is_worse(self) -> bool:
        if self.metric is STATUS:
            return bool(self.now != "pass")
        return slower(self.was, self.now) if self.metric is _SPEEDUP else bool(self.now > self.was)

    def __str__(self) -> str:
        show, size = self.metric.show, ""
        if self.metric in (_COST, _MEMORY) and self.was:
            size = f" ({self.now / self.was - 1:+.1%})"
        change = f"{self.metric.title} went from {show(self.was)} to {show(self.now)}{size}"
        return "; ".join([change, *self.sites])


@dataclass
class Series:
    """One model in one run. ``attempts`` has those at each commit, with their machines."""

    model: str
    label: str
    attempts: dict[int, list[tuple[str, Check]]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    def points_of(self, metric: Metric) -> Iterator[tuple[int, Point]]:
        """By commit. Of several attempts, the least time counts, and any failure."""
        for index, attempts in self.attempts.items():
            points = [Point(at, check, metric.read(check, check)) for at, check in attempts]
            points = [point for point in points if point.value is not None]
            if metric is STATUS:
                statuses = " or ".join(sorted({point.value for point in points}))
                yield index, points[-1]._replace(value=statuses)
            elif points:
                alike = [point for point in points if point.machine == points[-1].machine]
                alike.sort(key=lambda point: getattr(point.value, "speedup", point.value))
                yield index, alike[0 if metric is _SECONDS else (len(alike) - 1) // 2]

    def find_steps(self) -> None:
        for metric in METRICS:
            last: dict[str, tuple[int, Point]] = {}
            for index, point in self.points_of(metric):
                where = point.machine if metric.of_the_machine else ""
                if where in last and (step := _step(metric, *last[where], index, point)):
                    self.steps.append(step)
                last[where] = index, point


def _step(metric: Metric, since: int, old: Point, index: int, new: Point) -> Step | None:
    was, now, added = old.value, new.value, []
    if metric in _COUNTS.values():
        was, now = metric.read(old.check, new.check), metric.read(new.check, old.check)
    if metric in _COUNTS.values() and now > was:
        found = sites(new.check, set(map(site_signature, old.check.breaks)))
        added = [site.text for site in found if metric is _COUNTS[site.subject]]
    return Step(index, since, metric, was, now, tuple(added)) if metric.differs(was, now) else None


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
        for model, check in _checks(entry):
            its = series.setdefault((entry.key, model), Series(model, entry.label))
            its.attempts.setdefault(index, []).append((entry.machine, check))
    for its in series.values():
        its.find_steps()
    gaps = {index: gap for index, gap in gaps.items() if index not in measured}
    for index, key, model in dict.fromkeys(unchecked):
        if (key, model) not in series or index not in series[key, model].attempts:
            gaps[index] = f"{gaps.get(index, '')} {model} could not be checked.".lstrip()
    return Trends(
        commits,
        sorted(series.values(), key=lambda its: (not its.steps, its.label, its.model)),
        gaps,
        {index: list(moved) for index, moved in bumps.items()},
    )


def _checks(entry: Entry) -> Iterator[tuple[str, Check]]:
    """A model's status is that of its first probe that fails. Its script is a series too."""
    for model, checks in entry.models.items():
        for probe, check in checks.items():
            if not probe:
                yield model, replace(check, status=status_of(checks))
            elif has_counts((model, probe)):
                yield f"{model}[{probe}]", check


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
