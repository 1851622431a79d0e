"""Run two sides, list what changed, and name the guilty pin.

After --, give a suite with bench flags, or sessions with theirs.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..catalog.project import load_project
from ..comparing.commits import Repository
from ..comparing.comparison import compare_code, compare_pins
from ..comparing.workload import OwnCode, Workload, parse_workload
from ..envs.git import git
from ..envs.pins import anchor_wheels
from ..reports.text import as_markdown, as_terminal
from ..support import commands
from ..support.commands import CommandFailed
from ..support.console import say
from ..support.errors import UsageError
from ..support.files import (
    write_text,
)

EXAMPLES = (
    "main HEAD -- cpu_inductor_timm-1",
    "HEAD~4 HEAD --no-code -- cpu_inductor_mine",
    "old-pins new-pins -- custom --only models.py:tiny",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", help="a folder of pins, or a git ref")
    add("new", help="the same, for the side that is judged")
    add(
        "--code",
        action=argparse.BooleanOptionalAction,
        help="run each ref's own code, not the work tree's (default if their code differs)",
    )
    add("--markdown", type=Path, metavar="FILE", help="also write the comparison as Markdown")


def run(
    old: str, new: str, code: bool | None, markdown: Path | None, rest: Sequence[str] = ()
) -> int:
    project = load_project()
    if code is None and not (Path(old).is_dir() or Path(new).is_dir()):
        code = bool(Repository(project.root).changed_code(old, new))
    if code:
        report = compare_code(OwnCode.of(project, rest, "compare"), old, new)
    else:
        workload = parse_workload(project, rest, "compare")
        sides = _stage_side(workload, "old", old), _stage_side(workload, "new", new)
        report = compare_pins(workload, *sides)
    if markdown:
        write_text(markdown, as_markdown(report, commands=False))
    say(as_terminal(report))
    return report.exit_code


def _stage_side(workload: Workload, name: str, side: str) -> Path:
    """``side`` is a folder of pins, or a git ref whose ``pins`` folder is meant."""
    if Path(side).is_dir():
        return workload.stage(name, Path(side))
    root, archive = workload.project.root, workload.folder / f"{name}.tar"
    try:
        commit = git("rev-parse", "--verify", "--end-of-options", f"{side}^{{commit}}", cwd=root)
    except CommandFailed:
        raise UsageError(f"{side!r} is neither a folder of pins nor a git ref. Name one.") from None
    folder = workload.stage(name, None)
    if git("ls-tree", commit, "pins", cwd=root):
        git("archive", f"--output={archive}", commit, "pins", cwd=root)
        # Python's own tarfile unpacks safely only from 3.11.4 on, and Debian 12 has 3.11.2.
        commands.run(["tar", "-xf", archive, "-C", folder.parent])
        archive.unlink()
        anchor_wheels(folder, root / "pins")
    return folder
