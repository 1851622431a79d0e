"""A repository's own pytest files, run in the pinned env with ``compilegate.testing`` at hand."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compilegate_runner.protocol import BOOT

from ..catalog.project import PACKAGE
from ..support.errors import UsageError
from .execution import Execution
from .recorder import Recorder
from .unit_tests import run_files


def run_own_tests(run: Execution) -> Recorder:
    root = run.project.root
    files = [file for name in run.planned.run.models for file in _test_files(root / name)]
    names = [str(file.relative_to(root).with_suffix("")) for file in files]
    with importable() as packages:
        path = os.pathsep.join([packages, str(root / "src")])
        return run_files(run, root, names, {**run.environ, "PYTHONPATH": path})


@contextmanager
def importable() -> Iterator[str]:
    """A folder of links to our two packages: the one that holds them would shadow pinned ones."""
    with tempfile.TemporaryDirectory() as links:
        for package in (PACKAGE, BOOT.parent):
            Path(links, package.name).symlink_to(package)
        yield links


def _test_files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else [*path.rglob("test_*.py"), *path.rglob("*_test.py")]
    if not found:
        raise UsageError(f"{path} is no test file, and holds none. Correct the `pytest` key.")
    return sorted(set(found))
