"""A history as one HTML page: a small chart for each metric of each series."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from typing import Any, NamedTuple

from .page import render
from .trends import METRICS, Metric, Series, Step, Trends

WIDTH, HEIGHT = 1000, 200  # of a chart, in its own units
_MOST_CHANGES, _MOST_MARKS = 2000, 40


class Mark(NamedTuple):
    x: int
    y: int
    step: Step


class Chart(NamedTuple):
    title: str
    latest: str
    highest: str
    points: str
    marks: list[Mark]


def as_html(trends: Trends) -> str:
    span = max(1, len(trends.commits) - 1)
    xs = [round(WIDTH * index / span) for index in range(len(trends.commits))]
    changes = trends.changes
    return render(
        "history.html",
        trends=trends,
        changes=changes[::-1][:_MOST_CHANGES],
        count=len(changes),
        worse=sum(step.is_worse for _, step in changes),
        charts=lambda series: _charts(series, xs),
        day=lambda commit: datetime.datetime.fromtimestamp(commit.time, datetime.UTC).date(),
        xs=xs,
        size=(WIDTH, HEIGHT),
    )


def _charts(series: Series, xs: list[int]) -> Iterator[Chart]:
    for metric in METRICS:
        values = [(index, value) for index, _, value in series.values(metric)]
        if not values:
            continue
        heights = [_height(metric, value) for _, value in values]
        scale = HEIGHT / (max(heights) or 1)  # from zero, so that noise looks as small as it is
        points = [
            (xs[index], HEIGHT - round(height * scale))
            for (index, _), height in zip(values, heights, strict=True)
        ]
        corners = [
            f"{x},{y}"
            for at, (x, y) in enumerate(points)
            if at in (0, len(points) - 1) or not points[at - 1][1] == y == points[at + 1][1]
        ]
        steps = [step for step in series.steps if step.metric is metric][-_MOST_MARKS:]
        marks = [
            Mark(xs[s.index], HEIGHT - round(_height(metric, s.now) * scale), s) for s in steps
        ]
        highest = values[heights.index(max(heights))][1]
        text = " ".join(corners * (2 if len(corners) == 1 else 1))  # one point is drawn as a dot
        yield Chart(metric.title, metric.show(values[-1][1]), metric.show(highest), text, marks)


def _height(metric: Metric, value: Any) -> float:
    if metric.field == "status":
        return float(value == "pass")
    return float(value[0] if metric.field == "speedup" else value)
