"""A report as one HTML page that loads nothing from anywhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template

from .merge import Category, Cell, Report
from .text import overview

_MOST_BARS = 30


def as_html(report: Report) -> str:
    header, *rows = overview(report)
    sections = [
        *(f"<p>{escape(each)}</p>" for each in report.notes),
        *_failures(report),
        "<h2>Models by config</h2>" + _grid(report),
        "<h2>Runs</h2>" + _table("runs", header, ([_cell(each) for each in row] for row in rows)),
        *_plots(report),
        "<h2>Every result</h2>" + _everything(report),
    ]
    template = Template(Path(__file__).with_name("page.html").read_text())
    word = report.word.split()[0]
    return template.substitute(
        headline=escape(report.headline), word=word, body="\n".join(sections)
    )


def _cell(value: object, digits: int = 0) -> str:
    if isinstance(value, int | float):
        return f'<td class="number" data-value="{value}">{value:.{digits}f}</td>'
    return f"<td>{escape(str(value or ''))}</td>"


def _table(name: str, header: Sequence[object], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f'<th scope="col"><button>{escape(str(each))}</button></th>' for each in header)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    sections = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="wide"><table id="{name}">{sections}</table></div>'


def _anchor(report: Report) -> dict[int, str]:
    groups = [cells for _, groups in report.groups() for cells in groups]
    return {id(cell): f"cause-{index}" for index, cells in enumerate(groups) for cell in cells}


def _failures(report: Report) -> Iterator[str]:
    if report.missing:
        yield (
            "<h2>Missing</h2><ul>"
            + "".join(f"<li>{escape(each)}</li>" for each in report.missing)
            + "</ul>"
        )
    anchors = _anchor(report)
    for category, groups in report.groups():
        yield f"<h2>{category}</h2>"
        for cells in groups:
            models = ", ".join(dict.fromkeys(each.model for each in cells))
            summary = f"<b>{escape(cells[0].finding.status)}</b> {escape(models[:200])}"
            entries = "".join(
                f"<p>{escape(each.model)} in {escape(each.column)}</p>"
                f"<pre>{escape(chr(10).join(each.finding.details))}</pre>"
                + (f'<pre class="replay">{escape(each.replay)}</pre>' if each.replay else "")
                for each in cells
            )
            opened = " open" if cells[0].blocking and len(cells) <= 3 else ""
            yield f'<details id="{anchors[id(cells[0])]}"{opened}>'
            yield f"<summary>{summary}</summary>{entries}</details>"


def _grid(report: Report) -> str:
    columns = list(dict.fromkeys(each.column for each in report.cells))
    order, anchors = list(Category), _anchor(report)
    worst_last = sorted(report.cells, key=lambda each: -order.index(each.category))
    found = {(each.model, each.column): each for each in worst_last}

    def square(cell: Cell | None) -> str:
        if cell is None:
            return "<td></td>"
        word = escape(
            cell.finding.word if cell.finding.status == "pass" else cell.finding.status
        ).lower()
        text = f'<a href="#{anchors[id(cell)]}">{word}</a>' if id(cell) in anchors else word
        rank = order.index(cell.category)
        style = f'class="{cell.category.name.lower()}" title="{cell.category}"'
        return f'<td {style} data-value="{rank}">{text}</td>'

    ranks = {each.model: order.index(each.category) for each in worst_last}
    models = sorted(ranks, key=lambda model: (ranks[model], model.lower()))
    rows = (
        [_cell(model), *(square(found.get((model, each))) for each in columns)] for model in models
    )
    return _table("grid", ["model", *columns], rows)


def _compile_seconds(cell: Cell) -> float | None:
    return cell.record.timings.get("compile") if cell.record else None


def _plots(report: Report) -> Iterator[str]:
    speeds = [
        (each, speed.speedup, speed.low, speed.high)
        if speed.has_interval
        else (each, speed.speedup, speed.speedup, speed.speedup)
        for each in report.cells
        if (speed := each.speed)
    ]
    if speeds:
        bars = _bars(sorted(speeds, key=lambda bar: bar[1]), "x", mark=1.0)
        yield "<h2>Speedup over eager</h2><p>Lowest first, with 95% intervals.</p>"
        yield f'<div id="speedup">{bars}</div>'
    times = [(each, time, time, time) for each in report.cells if (time := _compile_seconds(each))]
    if times:
        bars = _bars(sorted(times, key=lambda bar: -bar[1]), " s")
        yield f'<h2>Compile time</h2><p>Longest first.</p><div id="compile-time">{bars}</div>'


def _bars(bars: Sequence[tuple[Cell, float, float, float]], unit: str, mark: float = 0.0) -> str:
    bars = bars[:_MOST_BARS]
    scale, left, height = 380 / max(mark, *(high for *_, high in bars)), 520, 22 * len(bars)
    shapes = []
    for row, (cell, value, low, high) in enumerate(bars):
        y, label = 22 * row, f"{cell.model} · {cell.column}"
        shapes.append(
            f"<g><title>{escape(label)}</title>"
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{escape(label[:76])}</text>'
            f'<rect x="{left}" y="{y + 3}" width="{value * scale:.1f}" height="16"/>'
            f'<path d="M{left + low * scale:.1f} {y + 11}H{left + high * scale:.1f}"/>'
            f'<text x="{left + high * scale + 6:.1f}" y="{y + 15}">{value:.2f}{unit}</text></g>'
        )
    if mark:
        shapes.append(f'<path class="mark" d="M{left + mark * scale:.1f} 0V{height}"/>')
    return f'<svg role="img" viewBox="0 0 980 {height}">{"".join(shapes)}</svg>'


def _everything(report: Report) -> str:
    rows = (
        [
            *map(
                _cell,
                (each.model, each.column, each.finding.status, each.record and each.record.oracle),
            ),
            _cell(each.record and each.record.counters.get("graph_breaks")),
            _cell(_compile_seconds(each), 1),
            _cell(each.speed and each.speed.speedup, 3),
        ]
        for each in report.cells
    )
    return _table(
        "results",
        ["model", "run", "status", "oracle", "graph breaks", "compile (s)", "speedup"],
        rows,
    )
