"""A report and a history, each as one HTML page that loads nothing from anywhere."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from compilegate_runner.records import Site

from ..store.triaged import Triaged
from . import operators
from .report import Cell, Report
from .trends import METRICS, STATUS, Metric, Series, Step, Trends

_MOST_BARS = 30
_LOG_LINES, _LOG_BYTES = 25, 4000


class Bar(NamedTuple):
    cell: Cell
    value: float
    low: float
    high: float


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def report_page(report: Report, triaged: Sequence[Triaged] = ()) -> str:
    def triage_of(cell: Cell) -> Triaged | None:
        name = cell.model, cell.finding.probe
        return next((one for one in triaged if cell.run and one.explains(cell.run, *name)), None)

    given = operators.operators_of(report.runs)
    sections = list(report.groups())
    groups = [cells for _, groups in sections for cells in groups]
    speeds = [
        Bar(
            cell,
            speed.speedup,
            *((speed.low, speed.high) if speed.has_interval else [speed.speedup] * 2),
        )
        for cell in report.cells
        if cell.check and (speed := cell.check.speed)
    ]
    times = [
        Bar(cell, time, time, time)
        for cell in report.cells
        if cell.record and not cell.finding.probe and (time := cell.record.timings.get("compile"))
    ]
    return _render(
        "report.html",
        report=report,
        sections=sections,
        anchor={id(cell): f"cause-{n}" for n, cells in enumerate(groups) for cell in cells}.get,
        id=id,
        log_tail=_log_tail,
        triage_of=triage_of,
        operators=given,
        operators_header=operators.HEADER,
        unreached=operators.unreached(report.runs, given),
        breaks=_breaks(report.cells),
        facts=_facts(report),
        speeds=sorted(speeds, key=lambda bar: bar.value)[:_MOST_BARS],
        times=sorted(times, key=lambda bar: -bar.value)[:_MOST_BARS],
    )


def _log_tail(cell: Cell) -> str:
    """Only from the results' own folder: a downloaded record could name any file."""
    if not (cell.log and cell.record and cell.log.is_file()):
        return ""
    named = Path(cell.record.log)
    is_log = not named.is_absolute() and len(named.parts) == 2 and named.parts[0].endswith("_logs")
    if not is_log or cell.log.resolve() != cell.log:
        return ""
    with cell.log.open("rb") as file:
        file.seek(max(0, cell.log.stat().st_size - _LOG_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_LOG_LINES:])


def _breaks(cells: Sequence[Cell]) -> dict[Site, list[str]]:
    models: dict[Site, set[str]] = {}
    for cell in cells:
        if cell.check:
            for site in cell.check.breaks:
                models.setdefault(site, set()).add(cell.model)
    return {site: sorted(models[site]) for site in sorted(models, key=lambda at: -len(models[at]))}


def _facts(report: Report) -> dict[str, list[str]]:
    """What ran, and on what. Runs may differ in any of these."""
    facts: dict[str, set[str]] = {}
    for run in report.runs:
        packages = ("torch", "triton", "timm", "transformers", "python")
        values = {
            "commit": run.commit[:12] + (" (with edits)" if run.dirty else ""),
            **{name: run.versions.get(name) for name in packages},
            "GPU": run.hardware.get("device_name"),
            "CPU": run.hardware.get("cpu"),
            "compiler": run.hardware.get("compiler"),
        }
        for name, value in values.items():
            facts.setdefault(name, set()).update([str(value)] if value else [])
    return {name: sorted(values) for name, values in facts.items() if values}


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


def history_page(trends: Trends) -> str:
    span = max(1, len(trends.commits) - 1)
    xs = [round(WIDTH * index / span) for index in range(len(trends.commits))]
    changes = trends.changes
    return _render(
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
        values = [(index, point.value) for index, point in series.points_of(metric)]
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
    if metric is STATUS:
        return float(value == "pass")
    return float(getattr(value, "speedup", value))
