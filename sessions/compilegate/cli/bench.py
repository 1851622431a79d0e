"""Run a suite in its pinned env, with upstream's flags, and gate the results."""

from __future__ import annotations

import argparse

from ..catalog.project import load_project
from ..options.flags import add_flags
from ..options.table import Options
from ..running.execute import conclude, execute
from ..running.execution import Request

EXAMPLES = (
    "timm --inductor --only mobilenetv2_100",
    "custom --only models.py:tiny --backend aot_eager --training",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", help="a suite, such as timm, custom, or one of your own")
    add_flags(parser)


def run(suite: str, user: Options) -> int:
    project = load_project()
    request = Request(project, project.bench(suite), 1, user)
    return conclude(request, execute(request))
