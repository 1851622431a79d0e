"""Print the reference of commands, flags, keys and statuses, as Markdown."""

from __future__ import annotations

import argparse

from ..catalog.project import DATA
from ..support.console import say

EXAMPLES = ("", "--schema")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--schema", action="store_true", help="print the JSON schema instead")


def run(schema: bool) -> int:
    page = DATA / "docs" / ("compilegate.schema.json" if schema else "reference.md")
    say(page.read_text("utf-8").rstrip())
    return 0
