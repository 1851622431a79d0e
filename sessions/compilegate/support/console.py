"""Printing. Everything shown or stored passes through ``redact`` first."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

_SECRET_WORDS = frozenset(["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "APIKEY", "PAT"])
_SECRET_SHAPES = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def is_secret(variable: str) -> bool:
    return not _SECRET_WORDS.isdisjoint(variable.upper().split("_"))


def redact(text: str) -> str:
    secrets = [value for name, value in os.environ.items() if is_secret(name) and len(value) >= 8]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _SECRET_SHAPES.sub(lambda found: "git" if found[0] == "git" else "***", text)


def say(text: str = "") -> None:
    """A result, on standard output."""
    encoding = sys.stdout.encoding or "utf-8"
    printable = _CONTROL.sub("?", redact(text)).encode(encoding, "backslashreplace")
    print(printable.decode(encoding), flush=True)


def notice(text: str) -> None:
    """Progress or a warning, on standard error."""
    print(f"compilegate: {_CONTROL.sub('?', redact(text))}", file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    """Text from a model or a file must not start lines of its own: CI systems obey some."""
    return " ".join(text.split())


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
