"""The subcommand that prints the reference."""

from __future__ import annotations

from functools import partial, update_wrapper
from typing import Any

from ..changes import bump
from ..manual import reference as page
from ..manual.schema import as_schema
from ..studies import sensitivity, speed
from ..support.console import say
from .command import command


def add_commands(commands: Any) -> None:
    handler = update_wrapper(partial(reference, commands.choices), reference)
    parser = command(commands, "reference", handler, "", "--schema")
    parser.add_argument("--schema", action="store_true", help="print the JSON schema instead")


def reference(commands: Any, schema: bool) -> int:
    """Print the reference of commands, flags, keys and statuses, as Markdown."""
    sessions = {"bump": bump.parser(), "sensitivity": sensitivity.parser(), "speed": speed.parser()}
    say((as_schema() if schema else page.as_markdown(commands, sessions)).rstrip())
    return 0
