"""``nox -s faults``: which of the faults in docs/faults does a torch still have?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from compilegate.catalog.project import Project
from compilegate.options.flags import Parser, add_flags, split_options
from compilegate.running.workspace import prepare
from compilegate.support import commands
from compilegate.support.cache import scratch_folder
from compilegate.support.console import say, table
from compilegate.support.errors import unknown
from compilegate_runner.processes.resources import cores
from compilegate_runner.records import how_it_ended

_FOLDER = Path(__file__).resolve().parents[2] / "docs" / "faults"


def parser() -> Parser:
    purpose = "Run the reproducers in docs/faults, and say which of them still fail."
    made = Parser(prog="nox -s faults --", description=purpose)
    add_flags(made, ("only", "device", "pins", "python", "jobs"))
    return made


def main(project: Project, arguments: Sequence[str]) -> int:
    user, _ = split_options(parser().parse_args(arguments))
    known = sorted(path.stem for path in _FOLDER.glob("*.py"))
    if misspelt := [name for name in user.only if name not in known]:
        raise unknown("reproducer", misspelt[0], known)
    names = user.only or [n for n in known if user.device == "cuda" or not n.startswith("cuda_")]
    with (
        prepare(project, project.suite("ops"), user) as workspace,
        scratch_folder() as scratch,
        ThreadPoolExecutor(user.jobs or cores()) as pool,
    ):
        environ = {**workspace.env.environ(), "TMPDIR": scratch}
        outcomes = list(pool.map(partial(_outcome, workspace.env.python, environ), names))
    say(table([["reproducer", "outcome"], *zip(names, outcomes, strict=True)]))
    return 0


def _outcome(python: Path, environ: Mapping[str, str], name: str) -> str:
    done = commands.capture([python, "-P", _FOLDER / f"{name}.py"], env=environ)
    if done.returncode != 1:
        return how_it_ended(done.returncode) if done.returncode else "passes"
    below = done.stderr.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((line for line in below if not line.startswith(" ")), "fails")[:120]
