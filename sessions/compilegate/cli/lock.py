"""Bring the locks in line with the pins, and give them hashes."""

from __future__ import annotations

import argparse

from ..catalog.pin_sets import pin_sets
from ..catalog.project import load_project
from ..running.workspace import make_pin_sets, refresh_locks
from ..support.console import say

EXAMPLES = ("", "timm --upgrade")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all that are in use")
    parser.add_argument("--pins", metavar="DIR", default="", help="lock this set instead")
    parser.add_argument(
        "--upgrade", action="store_true", help="move unpinned packages to their newest"
    )


def run(suites: list[str], pins: str, upgrade: bool) -> int:
    project = load_project()
    for name, lock in refresh_locks(project, suites, pins, upgrade=upgrade).items():
        say(f"{name}: {len(lock.packages)} packages")
    for config in project.configs.values():
        if not pins and (not suites or config.row.suite in suites):
            make_pin_sets(project, config, all_releases=True)
            for folder in pin_sets(project, config):
                refresh_locks(
                    project, [config.row.suite], str(project.root / folder), upgrade=upgrade
                )
                say(f"{config.row.suite} with {folder}: locked")
    return 0
