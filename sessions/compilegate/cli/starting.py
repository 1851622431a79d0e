"""Subcommands for a new user: setting up a repository, and checking a machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..catalog.project import load_project
from ..onboarding.doctor import examine
from ..onboarding.scaffold import scaffold
from ..support.console import say, table
from ..support.secrets import redact
from .command import command


def add_commands(commands: Any) -> None:
    command(commands, "init", init, "")
    command(commands, "doctor", doctor, "")


def init() -> int:
    """Write a noxfile, a table, pins, a model and a workflow here. Nothing is overwritten."""
    for line in scaffold(Path.cwd()):
        say(line)
    return 0


def doctor() -> int:
    """Check the compiler, device, disk, pins and reachability, each with its remedy."""
    checks = list(examine(load_project()))
    say(table([[each.state, each.name, redact(each.text)] for each in checks]))
    return int(any(each.state == "problem" for each in checks))
