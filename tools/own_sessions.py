"""The nox sessions of this repository alone: its studies, and the manual's generator."""

from __future__ import annotations

import importlib
from functools import partial
from pathlib import Path

import nox

from compilegate.catalog.project import load_project
from compilegate.plugin import add_session

_SESSIONS = (
    ("sensitivity", "studies.sensitivity", "Plant faults, and show which are caught."),
    ("speed", "studies.speed", "Time compilegate against a peer, or against fresh processes."),
    ("faults", "studies.faults", "Run the reproducers of torch's faults again."),
    ("reference", "manual.reference", "Write the reference and the schema from the tables."),
)


def register() -> None:
    for name, module, doc in _SESSIONS:
        add_session(name, doc, partial(_run, module))


def _run(module: str, session: nox.Session) -> int:
    return int(importlib.import_module(module).main(load_project(Path.cwd()), session.posargs))
