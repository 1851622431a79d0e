"""A report for the terminal, as Markdown, as JUnit XML, as JSON and as GitHub's annotations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from ..gate.judge import Kind
from ..support.console import harmless, one_line, table
from ..support.files import as_json, shown
from .report import UNCHECKED, Cell, Report

_MOST_IN_FULL, _MOST_NAMED = 3, 20  # of the cells that have one cause
_MOST_GRID_CELLS = 1500
_MOST_ANNOTATIONS = 10  # GitHub shows no more errors for a step


def as_terminal(report: Report) -> str:
    several = len({cell.column for cell in report.cells}) > 1
    lines = []
    for kind, groups in report.groups():
        lines.append(f"\n{kind.heading}:")
        for cells in groups:
            names = [f"{cell.model} in {cell.column}" if several else cell.model for cell in cells]
            most = 1 if kind in UNCHECKED or cells[0].is_a_sample else _MOST_IN_FULL
            for cell, name in zip(cells[:most], names, strict=False):
                to_act_on = report.blocks(cell) or kind is Kind.INCONCLUSIVE
                lines += in_full(cell, name, with_commands=to_act_on)
            counts = Counter(names[most:]).items()
            rest = [_counted(name, n, again=name in names[:most]) for name, n in counts]
            if rest:
                lines.append(f"  and the same for {one_line(', '.join(rest))}")
    for heading, items in report.plain_lists().items():
        lines += [f"\n{heading}:", *(f"  {one_line(item)}" for item in items)]
    if report.runs:
        lines.append(f"\n{table(report.overview())}")
    return "\n".join([*lines, "", *map(one_line, report.notes), report.headline])


def _counted(name: str, checks: int, *, again: bool) -> str:
    if again:
        return f"{name} ({checks} more {'check' if checks == 1 else 'checks'})"
    return f"{name} ({checks} checks)" if checks > 1 else name


def in_full(cell: Cell, name: str, *, with_commands: bool) -> Iterator[str]:
    yield f"  {cell.finding.word} {one_line(name)}: {cell.finding.label}"
    yield from (f"      {one_line(line)}" for line in cell.finding.details)
    pointers = {"log": cell.log and shown(cell.log), **cell.commands} if with_commands else {}
    yield from (f"      {what}: {text}" for what, text in pointers.items() if text)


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


def as_markdown(report: Report, *, commands: bool = True) -> str:
    parts = [f"## compilegate: {report.headline}", *map(code, report.notes)]
    for kind, groups in report.groups():
        replayed = commands and kind not in (*UNCHECKED, Kind.PASSED)
        parts += [f"### {kind.heading}", *(_group_in_markdown(cells, replayed) for cells in groups)]
    for heading, items in report.plain_lists().items():
        parts += [f"### {heading}", "\n".join(f"- {code(item)}" for item in items)]
    parts += ["### Runs", markdown_table(report.overview())]
    return "\n\n".join([*parts, *_grid_in_markdown(report)]) + "\n"


def _group_in_markdown(cells: Sequence[Cell], replayed: bool) -> str:
    first, columns = cells[0], dict[str, list[str]]()
    for cell in cells:
        columns.setdefault(cell.model, []).append(cell.column)
    lines = [f"- {code(first.finding.label)} {' '.join(map(code, first.finding.details))}"]
    for model in list(columns)[:_MOST_NAMED]:
        lines.append(f"  - {code(model)} in {', '.join(map(code, columns[model]))}")
    if len(columns) > _MOST_NAMED:
        lines.append(f"  - and {len(columns) - _MOST_NAMED} more")
    if replayed:
        lines += (f"  - {what}: {code(command)}" for what, command in first.commands.items())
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
        if cell.kind in (Kind.PASSED, Kind.STALE, Kind.UNHELD) and not report.blocks(cell):
            if cell.finding.details:
                ElementTree.SubElement(element, "system-out").text = "\n".join(cell.finding.details)
            continue
        tag = "failure" if report.blocks(cell) or cell.kind is Kind.ON_BASE else "skipped"
        tag = "error" if cell.kind is Kind.INFRASTRUCTURE else tag
        message = f"{cell.kind.heading}: {cell.finding.label}"
        outcome = ElementTree.SubElement(element, tag, message=message)
        outcome.text = "\n".join([*cell.finding.details, *cell.commands.values()])
    if report.strict:
        for problem in (*report.unmatched, *report.gaps):
            ElementTree.SubElement(case("strict mode", problem, 0), "error", message=problem)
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
            "run": cell.column,
            "key": cell.run.key if cell.run else "",
            "model": cell.model,
            "probe": cell.finding.probe,
            "category": cell.kind.name.lower(),
            "word": cell.finding.word,
            "status": cell.finding.status,
            "details": cell.finding.details,
            **{"replay": "", "triage": "", **cell.commands},
            "log": shown(cell.log) if cell.log else "",
            "ungated": cell.finding.ungated,
            "changes": cell.changes,
            "counters": cell.record.counters if cell.record else {},
            "timings": cell.record.timings if cell.record else {},
            "speed": asdict(cell.check.speed) if cell.check and cell.check.speed else None,
        }
        for cell in report.cells
    ]
    head = {"format": "compilegate-report", "version": 2, "verdict": report.word}
    head.update(can_be_base=report.can_be_base, ungated=report.ungated)
    notes = [*report.notes, *report.unmatched]
    return as_json({**head, "missing": report.missing, "notes": notes, "results": cells})


def as_annotations(report: Report, top: Path, root: Path) -> list[str]:
    """``top`` is the repository's, and ``root`` the project's, which places are given from."""
    lines = (
        line
        for cell in filter(report.blocks, report.cells)
        for line in _annotations(cell, top, root)
    )
    return list(dict.fromkeys(lines))[:_MOST_ANNOTATIONS]


def _annotations(cell: Cell, top: Path, root: Path) -> Iterator[str]:
    def escaped(text: str) -> str:
        return harmless(one_line(text)).replace("%", "%25")

    def as_property(text: str) -> str:
        return escaped(text).replace(":", "%3A").replace(",", "%2C")

    for reason in cell.finding.reasons:
        file, _, line = reason.place.rpartition(":")
        path = Path(file)
        if cell.run and cell.run.root and path.is_relative_to(cell.run.root):
            path = path.relative_to(cell.run.root)
        path = (root / path).resolve()
        if line.isdecimal() and path.is_file() and path.is_relative_to(top):
            where = f"file={as_property(path.relative_to(top).as_posix())},line={line}"
            title = as_property(f"{cell.model} in {cell.column}")
            text = ": ".join(dict.fromkeys([cell.finding.first.text, reason.text]))
            yield f"::error {where},title={title}::{escaped(text)}"
