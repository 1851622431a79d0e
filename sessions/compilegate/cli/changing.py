"""Subcommands that find out what broke a model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..catalog.flags import add_flags
from ..catalog.project import load_project
from ..changes import describe
from ..changes.bisect import bisect_commits, bisect_pin
from ..changes.commits import Repository
from ..changes.compare import compare as compare_pins
from ..changes.compare import compare_code, stage_side
from ..changes.triage import Triage, what_to_run
from ..changes.workload import OwnCode, parse_workload
from ..options.table import OPTIONS, Options
from ..running.folders import scratch_folder
from ..support.arguments import at_least
from ..support.console import notice, say
from ..support.files import write_text
from .command import command


def add_commands(commands: Any) -> None:
    examples: tuple[str, ...] = (
        "main HEAD -- cpu_inductor_timm-1",
        "HEAD~4 HEAD --code -- cpu_inductor_mine",
        "old-pins new-pins -- custom --only models.py:tiny",
    )
    add = command(commands, "compare", compare, *examples).add_argument
    add("old", help="a folder of pins, or a git ref")
    add("new", help="the same, for the side that is judged")
    add("--code", action="store_true", help="run each ref's own code too, not the work tree's")
    add("--markdown", type=Path, metavar="FILE", help="also write the comparison as Markdown")

    examples = (
        "torch --good 2.13.0 --bad 2.14.1 -- custom --only models.py:tiny",
        "--good HEAD~20 -- cpu_inductor_mine",
    )
    add = command(commands, "bisect", bisect, *examples).add_argument
    add("pin", nargs="?", help="such as torch or timm (default: this repository's own commits)")
    add("--good", default="", help="a release or commit that passes (default: the pin)")
    add("--bad", default="", help="one that fails (default: the pin, or HEAD)")

    examples = (
        "cpu_inductor_timm-1 --only mobilenetv2_100",
        ".compilegate/results",
        "timm --only mobilenetv2_100 --training",
    )
    parser = command(commands, "triage", triage, *examples)
    add = parser.add_argument
    add("target", help="a session or a suite, with --only; or a results folder")
    add("--time-limit", type=at_least(1), default=600, metavar="S", help="for shrinking (600)")
    add("--newest", action="store_true", help="also run the reproducer with the newest torch")
    add_flags(parser, OPTIONS)


def compare(old: str, new: str, code: bool, markdown: Path | None, rest: Sequence[str] = ()) -> int:
    """Run under two pin sets, list what changed, and name the guilty pin.

    After --, give a suite with bench flags, or sessions with theirs.
    """
    project = load_project()
    if code:
        comparison = compare_code(OwnCode.of(project, rest, "compare"), old, new)
    else:
        workload = parse_workload(project, rest, "compare")
        sides = stage_side(workload, "old", old), stage_side(workload, "new", new)
        are_refs = not (Path(old).is_dir() or Path(new).is_dir())
        changed = Repository(project.root).changed_code(old, new) if are_refs else []
        warning = (
            f"{old} and {new} differ in more than their pins, such as "
            f"{''.join(changed[:1])}. Both sides run the work tree's code; --code runs their own."
        )
        if changed:
            notice(warning)
        comparison = compare_pins(workload, *sides)
        comparison.notes += [warning] * bool(changed)
    if markdown:
        write_text(markdown, describe.as_markdown(comparison))
    say(describe.as_terminal(comparison))
    return int(bool(comparison.regressions))


def bisect(pin: str | None, good: str, bad: str, rest: Sequence[str] = ()) -> int:
    """Find the first bad release or commit of a pin, or of this repository.

    After --, say what to run, as for compare. Exits 1 if several candidates remain.
    """
    if pin is None:
        return bisect_commits(OwnCode.of(load_project(), rest, "bisect"), good, bad)
    return bisect_pin(parse_workload(load_project(), rest, "bisect"), pin, good, bad)


def triage(target: str, time_limit: int, newest: bool, user: Options) -> int:
    """Find a failing model's first wrong op and its line, and shrink it to a small script."""
    project = load_project()
    target, user = what_to_run(project, target, user)
    folder = scratch_folder(project, user, "triage")
    notice(f"the files, with the best reproducer so far, are in {folder}")
    report, failed = Triage(project, target, user, folder).run(time_limit, newest=newest)
    say(report)
    notice(f"the files are in {folder}")
    return int(failed)
