"""Printing, so that no text of a model or a file can give orders to a terminal or a CI system."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from .secrets import redact

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_CI_COMMAND = re.compile(r"^([^\S\n]*)(?=::|##\[)", re.MULTILINE)


def harmless(text: str) -> str:
    return _CI_COMMAND.sub(r"\1\\", _CONTROL.sub("?", text))


def say(text: str = "") -> None:
    """A result, on standard output. Its free text was redacted when it was recorded."""
    encoding = sys.stdout.encoding or "utf-8"
    print(harmless(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def notice(text: str) -> None:
    """Progress or a warning, on standard error."""
    print(f"compilegate: {harmless(redact(text))}", file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
