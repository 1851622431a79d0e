"""A report for the terminal, as Markdown, as JUnit XML and as JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from xml.etree import ElementTree

from ..gate.verdict import Kind
from ..support.console import one_line, table
from ..support.files import as_json, shown
from .report import HEADINGS, Cell, Report

_MOST_NAMED = 20
_MOST_GRID_CELLS = 1500


def _where(cells: Sequence[Cell]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for cell in cells:
        columns.setdefault(cell.model, []).append(cell.column)
    return columns


def as_terminal(report: Report) -> str:
    lines = [table(report.overview()), *map(one_line, report.notes)]
    lines += ["\nMissing:", *(f"  {each}" for each in report.missing)] if report.missing else []
    for heading, groups in report.groups():
        lines.append(f"\n{heading}:")
        for cells in groups:
            first = cells[0]
            lines.append(f"  {first.finding.label}: {one_line('; '.join(first.finding.details))}")
            lines += [f"    {one_line(m)} in {', '.join(at)}" for m, at in _where(cells).items()]
            if first.blocking:
                pointers = {"log": first.log and shown(first.log), "replay": first.replay}
                pointers["triage"] = first.triage
                lines += [f"    {name}: {value}" for name, value in pointers.items() if value]
    if changed := [cell for cell in report.cells if cell.changes]:
        lines.append("\nChanges from the base:")
        lines += [one_line(f"- {c.model} in {c.column}: {'; '.join(c.changes)}") for c in changed]
    return "\n".join([*lines, "", report.headline])


def code(text: object) -> str:
    """Inline code is the one place where Markdown leaves links, mentions and HTML alone."""
    text = one_line(str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return str(value) if isinstance(value, int) else code(value).replace("|", "\\|")

    lines = [list(map(str, rows[0])), ["---"] * len(rows[0]), *(map(cell, row) for row in rows[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_markdown(report: Report) -> str:
    parts = [f"## compilegate: {report.headline}", *map(code, report.notes)]
    if report.missing:
        parts += ["### Missing", "\n".join(f"- {code(each)}" for each in report.missing)]
    for heading, groups in report.groups():
        parts += [f"### {heading}", *map(_group_in_markdown, groups)]
    if changed := [cell for cell in report.cells if cell.changes]:
        rows = [[cell.model, cell.column, "; ".join(cell.changes)] for cell in changed]
        parts += ["### Changes from the base", markdown_table([["model", "run", "change"], *rows])]
    parts += ["### Runs", markdown_table(report.overview())]
    return "\n\n".join([*parts, *_grid_in_markdown(report)]) + "\n"


def _group_in_markdown(cells: Sequence[Cell]) -> str:
    first, where = cells[0], list(_where(cells).items())
    lines = [f"- {code(first.finding.label)} {' '.join(map(code, first.finding.details))}"]
    lines += [f"  - {code(m)} in {', '.join(map(code, at))}" for m, at in where[:_MOST_NAMED]]
    if len(where) > _MOST_NAMED:
        lines.append(f"  - and {len(where) - _MOST_NAMED} more")
    if first.replay and first.kind not in (Kind.NOT_RUN, Kind.PASSED):
        lines.append(f"  - replay: {code(first.replay)}")
        lines += [f"  - triage: {code(first.triage)}"] if first.triage else []
    return "\n".join(lines)


def _grid_in_markdown(report: Report) -> list[str]:
    columns, rows = report.grid()
    shown_rows = list(rows.items())[: _MOST_GRID_CELLS // max(1, len(columns))]
    grid = [
        [model, *(row[column].finding.label if column in row else "" for column in columns)]
        for model, row in shown_rows
    ]
    header = ["model", *(code(column).replace("|", "\\|") for column in columns)]
    rest = [f"The page has {len(rows) - len(grid)} more."] if len(grid) < len(rows) else []
    return ["### Models by config", markdown_table([header, *grid]), *rest] if grid else []


def as_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="compilegate")
    suites: dict[str, ElementTree.Element] = {}

    def case(column: str, name: str, seconds: float) -> ElementTree.Element:
        if column not in suites:
            suites[column] = ElementTree.SubElement(root, "testsuite", name=column)
        return ElementTree.SubElement(
            suites[column], "testcase", classname=column, name=name, time=f"{seconds:.3f}"
        )

    for shard in report.missing:
        ElementTree.SubElement(case("missing", shard, 0), "error", message="it left no results")
    for cell in report.cells:
        name = f"{cell.model}[{cell.finding.probe}]" if cell.finding.probe else cell.model
        element = case(cell.column, name, cell.record.timings.get("total", 0) if cell.record else 0)
        if cell.kind in (Kind.PASSED, Kind.STALE) and not cell.blocking:
            if cell.finding.details:
                ElementTree.SubElement(element, "system-out").text = "\n".join(cell.finding.details)
            continue
        tag = "failure" if cell.blocking or cell.kind is Kind.ON_BASE else "skipped"
        tag = "error" if cell.kind is Kind.INFRASTRUCTURE else tag
        message = f"{HEADINGS[cell.kind]}: {cell.finding.label}"
        outcome = ElementTree.SubElement(element, tag, message=message)
        outcome.text = "\n".join([*cell.finding.details, cell.replay, cell.triage]).strip()
    for problem in sorted({each for run in report.runs if run.strict for each in run.unmatched}):
        ElementTree.SubElement(case("unmatched", problem, 0), "error", message=problem)
    for element in (root, *suites.values()):
        counts = {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }
        element.attrib.update(
            {name: str(len(list(element.iter(tag)))) for name, tag in counts.items()}
        )
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode", xml_declaration=True)
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "?", text) + "\n"


def as_document(report: Report) -> str:
    cells = [
        {
            "run": each.column,
            "model": each.model,
            "category": each.category,
            "word": each.finding.word,
            "status": each.finding.status,
            "details": each.finding.details,
            "replay": each.replay,
            "triage": each.triage,
            "log": shown(each.log) if each.log else "",
            "key": each.run.key,
            "probe": each.finding.probe,
            "ungated": each.finding.ungated,
            "changes": each.changes,
            "counters": each.record.counters if each.record else {},
            "timings": each.record.timings if each.record else {},
            "speed": asdict(each.speed) if each.speed else None,
        }
        for each in report.cells
    ]
    head = {"format": "compilegate-report", "version": 1, "verdict": report.word}
    head.update(can_be_base=report.can_be_base, ungated=report.ungated)
    return as_json({**head, "missing": report.missing, "notes": report.notes, "results": cells})
