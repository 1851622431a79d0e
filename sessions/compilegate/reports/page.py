"""A report as one HTML page that loads nothing from anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from compilegate_runner.records import Site

from .report import HEADINGS, Cell, Report

_MOST_BARS = 30
_LOG_LINES, _LOG_BYTES = 25, 4000


class Bar(NamedTuple):
    cell: Cell
    value: float
    low: float
    high: float


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def as_html(report: Report) -> str:
    sections = list(report.groups())
    groups = [cells for _, groups in sections for cells in groups]
    speeds = [
        Bar(
            cell,
            speed.speedup,
            *((speed.low, speed.high) if speed.has_interval else [speed.speedup] * 2),
        )
        for cell in report.cells
        if (speed := cell.speed)
    ]
    times = [
        Bar(cell, time, time, time)
        for cell in report.cells
        if (time := cell.compile_seconds) and not cell.finding.probe
    ]
    return render(
        "report.html",
        report=report,
        sections=sections,
        anchor={id(cell): f"cause-{n}" for n, cells in enumerate(groups) for cell in cells}.get,
        id=id,
        headings=HEADINGS,
        log_tail=_log_tail,
        breaks=_breaks(report.cells),
        facts=_facts(report),
        speeds=sorted(speeds, key=lambda bar: bar.value)[:_MOST_BARS],
        times=sorted(times, key=lambda bar: -bar.value)[:_MOST_BARS],
    )


def _log_tail(cell: Cell) -> str:
    """Only from the results' own folder: a downloaded record could name any file."""
    if not (cell.log and cell.record and cell.log.is_file()):
        return ""
    if cell.log.resolve().parent != cell.log.parents[1] / f"{cell.run.name}_logs":
        return ""
    with cell.log.open("rb") as file:
        file.seek(max(0, cell.log.stat().st_size - _LOG_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_LOG_LINES:])


def _breaks(cells: Sequence[Cell]) -> dict[Site, list[str]]:
    models: dict[Site, set[str]] = {}
    for cell in cells:
        for site in cell.record.breaks if cell.record else ():
            models.setdefault(site, set()).add(cell.model)
    return {site: sorted(models[site]) for site in sorted(models, key=lambda at: -len(models[at]))}


def _facts(report: Report) -> dict[str, list[str]]:
    """What ran, and on what. Runs may differ in any of these."""
    facts: dict[str, set[str]] = {}
    for run in report.runs:
        packages = ("torch", "triton", "timm", "transformers", "python")
        values = {
            "commit": run.commit[:12] + " (with edits)" * run.dirty,
            **{name: run.versions.get(name) for name in packages},
            "GPU": run.hardware.get("device_name"),
            "CPU": run.hardware.get("cpu"),
            "compiler": run.hardware.get("compiler"),
        }
        for name, value in values.items():
            facts.setdefault(name, set()).update([str(value)] if value else [])
    return {name: sorted(values) for name, values in facts.items() if values}
