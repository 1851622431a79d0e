"""Remove the envs and built kernels that have not been used lately, and no env in use."""

from __future__ import annotations

import argparse

from ..envs import environments
from ..support.cache import trimmed_store
from ..support.console import say

EXAMPLES = ("--days 0",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--days", type=float, default=14, help="keep what was used since (14)")


def run(days: float) -> int:
    removed = environments.prune(days)
    lines = [*(f"removed {path}" for path in removed), f"dropped {trimmed_store(days)[1]} kernels"]
    say("\n".join([*lines, f"{len(removed)} removed"]))
    return 0
