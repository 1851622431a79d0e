"""A comparison in words, for the terminal and for a pull request."""

from __future__ import annotations

from collections.abc import Callable

from ..reports.text import code
from ..support.console import one_line
from .compare import Comparison


def _describe(
    comparison: Comparison, quote: Callable[[str], str], heading: str, replay: bool
) -> str:
    lists = {
        "Regressions": comparison.regressions,
        "Fixes": comparison.fixes,
        "Graph-break changes": comparison.graph_breaks,
        "Slower to compile": comparison.slower,
        "Failing on both sides": comparison.still_failing,
    }
    lines = list(map(quote, comparison.notes))
    for title, changes in lists.items():
        lines += ["", heading.format(title)] if changes else []
        for each in changes:
            lines.append(f"- {quote(str(each.case))}: {quote(each.text)}")
            lines += [f"  - {each.blame}"] if each.blame else []
            lines += [f"  - replay: {each.replay}"] if each.replay and replay else []
    for title, versions in (("Pins", comparison.moved), ("Locked packages", comparison.packages)):
        lines += ["", heading.format(title)] if versions else []
        lines += [
            f"- {quote(name)}: {quote(old)} -> {quote(new)}"
            for name, (old, new) in versions.items()
        ]
    return "\n".join(lines)


def headline(comparison: Comparison) -> str:
    counts = f"regressed: {len(comparison.regressions)}, fixed: {len(comparison.fixes)}"
    return f"Results compared: {len(comparison.new)}, {counts}"


def as_terminal(comparison: Comparison) -> str:
    return f"{_describe(comparison, one_line, '{}:', replay=True)}\n\n{headline(comparison)}"


def as_markdown(comparison: Comparison) -> str:
    """Without paths or times, so that the same comparison always reads the same."""
    return f"**{headline(comparison)}**\n{_describe(comparison, code, '### {}', replay=False)}\n"
