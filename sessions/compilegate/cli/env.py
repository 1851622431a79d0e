"""Build a suite's env, and print its interpreter as the last line."""

from __future__ import annotations

import argparse

from ..catalog.project import load_project
from ..options.flags import add_flags
from ..options.table import Options
from ..running.workspace import prepare
from ..support.console import say

EXAMPLES = ("timm", "custom --pins my-pins")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", help="the suite whose pins to install")
    add_flags(parser, ["pins", "strict"])


def run(suite: str, user: Options) -> int:
    project = load_project()
    with prepare(project, project.suite(suite), user) as workspace:
        for name, check in workspace.env.checks.items():
            say(f"{name}: {check}")
        say(str(workspace.env.python))
    return 0
