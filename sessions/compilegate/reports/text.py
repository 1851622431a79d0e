"""A report for the terminal, as Markdown, as JUnit XML and as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from xml.etree import ElementTree

from ..support.console import one_line, table
from ..support.files import as_json
from .merge import Category, Cell, Report

_COUNTED = (Category.PASSED, Category.NEW, Category.INFRASTRUCTURE)
_MOST_NAMED = 20


def overview(report: Report) -> list[list[object]]:
    rows: list[list[object]] = [
        ["run", "planned", "passed", "new failures", "infrastructure", "other"]
    ]
    for column in dict.fromkeys(each.column for each in report.cells):
        categories = [each.category for each in report.cells if each.column == column]
        counts = [categories.count(each) for each in _COUNTED]
        rows.append([column, len(categories), *counts, len(categories) - sum(counts)])
    return rows


def _where(cells: Sequence[Cell]) -> Iterator[tuple[str, list[str]]]:
    for model in dict.fromkeys(each.model for each in cells):
        yield model, [each.column for each in cells if each.model == model]


def as_terminal(report: Report) -> str:
    lines = [table(overview(report)), *report.notes]
    lines += ["\nMissing:", *(f"  {each}" for each in report.missing)] if report.missing else []
    for category, groups in report.groups():
        lines.append(f"\n{category}:")
        for cells in groups:
            first = cells[0]
            lines.append(f"  {first.finding.status}: {one_line('; '.join(first.finding.details))}")
            lines += [
                f"    {one_line(model)} in {', '.join(where)}" for model, where in _where(cells)
            ]
            if first.blocking:
                pointers = {"log": first.log, "replay": first.replay}
                lines += [f"    {name}: {value}" for name, value in pointers.items() if value]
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
    for category, groups in report.groups():
        parts.append(f"### {category}")
        for cells in groups:
            first, where = cells[0], list(_where(cells))
            lines = [f"- {code(first.finding.status)} {' '.join(map(code, first.finding.details))}"]
            lines += [
                f"  - {code(model)} in {', '.join(map(code, each))}"
                for model, each in where[:_MOST_NAMED]
            ]
            if len(where) > _MOST_NAMED:
                lines.append(f"  - and {len(where) - _MOST_NAMED} more")
            if first.replay and category is not Category.NOT_RUN:
                lines.append(f"  - replay: {code(first.replay)}")
            parts.append("\n".join(lines))
    return "\n\n".join([*parts, "### Runs", markdown_table(overview(report))]) + "\n"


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
        element = case(
            cell.column, cell.model, cell.record.timings.get("total", 0) if cell.record else 0
        )
        if cell.category is Category.PASSED or (
            cell.category is Category.STALE and not cell.blocking
        ):
            continue
        tag = "failure" if cell.blocking or cell.category is Category.ON_BASE else "skipped"
        tag = "error" if cell.category is Category.INFRASTRUCTURE else tag
        outcome = ElementTree.SubElement(
            element, tag, message=f"{cell.category}: {cell.finding.status}"
        )
        outcome.text = "\n".join([*cell.finding.details, cell.replay])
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
            "category": each.category.name.lower(),
            "word": each.finding.word,
            "status": each.finding.status,
            "details": each.finding.details,
            "replay": each.replay,
            "log": each.log,
            "counters": each.record.counters if each.record else {},
            "timings": each.record.timings if each.record else {},
            "speed": asdict(each.speed) if each.speed else None,
        }
        for each in report.cells
    ]
    head = {"format": "compilegate-report", "version": 1, "verdict": report.word}
    unfinished = report.counts[Category.NOT_RUN] + report.counts[Category.INFRASTRUCTURE]
    head["can_be_base"] = not (report.missing or unfinished)
    return as_json({**head, "missing": report.missing, "notes": report.notes, "results": cells})
