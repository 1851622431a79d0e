"""The subcommand that prints the reference."""

from __future__ import annotations

from typing import Any

from ..catalog.project import DATA
from ..support.console import say
from ..support.files import read_text
from .command import command


def add_commands(commands: Any) -> None:
    parser = command(commands, "reference", reference, "", "--schema")
    parser.add_argument("--schema", action="store_true", help="print the JSON schema instead")


def reference(schema: bool) -> int:
    """Print the reference of commands, flags, keys and statuses, as Markdown."""
    say(
        read_text(
            DATA / "docs" / ("compilegate.schema.json" if schema else "reference.md")
        ).rstrip()
    )
    return 0
