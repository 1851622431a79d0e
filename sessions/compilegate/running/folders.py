"""Where results go."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..catalog.project import Project
from ..options.table import Options
from ..store.results import read_results
from ..support.cache import locked
from ..support.errors import UsageError
from ..support.files import digest, write_text
from .recorder import discard


def results_folder(project: Project, user: Options) -> Path:
    if user.output_directory:
        return Path(user.output_directory)
    if not (project.results.parent / ".gitignore").exists():
        write_text(project.results.parent / ".gitignore", "*\n")
    return project.results


def beside_results(project: Project, user: Options) -> Path:
    """For what `report` and `accept` should not take in with the results."""
    folder = results_folder(project, user)
    return folder if user.output_directory else folder.parent


def session_folder(project: Project, session: str, user: Options) -> Path:
    if user.narrowed and not user.output_directory:  # a replay must not replace a shard's results
        return beside_results(project, user) / "selected" / session
    return results_folder(project, user) / session


def scratch_folder(project: Project, user: Options, purpose: str) -> Path:
    parent = beside_results(project, user)
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=parent)).absolute()


@contextmanager
def claimed(folder: Path, session: str) -> Iterator[None]:
    """Wait for the folder, and only then remove what an earlier run of this session left there."""
    with locked(f"out-{digest(folder.resolve())}", f"another run in {folder}"):
        for path in sorted(folder.rglob("*.json")):
            with suppress(UsageError):
                if (earlier := read_results(path)) and earlier.place.session == session:
                    discard(path.with_suffix(".csv"))
        yield
