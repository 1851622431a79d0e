"""Where results go, and removing earlier ones: only what their own record says that we wrote."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..catalog.configs import Config
from ..catalog.plan import Plan
from ..catalog.project import Project
from ..options.table import Options
from ..store.results import Results, is_ours, read_results, sidecar
from ..support.cache import locked
from ..support.errors import UsageError
from ..support.files import digest, shown, write_text
from ..support.sheets import Sheet
from ..upstream.csv_files import read_checks

TRACES = "profiler_traces"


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


def folder_for(project: Project, config: Config, shard: int, user: Options) -> Path:
    if config.kind == "bench":
        output = Path(user.output_directory, user.output)
        if user.output and (output.suffix.lower() == ".json" or output.is_dir()):
            raise UsageError(
                f"--output {user.output} must name a CSV file. Its JSON file goes beside it."
            )
        if user.output or user.output_directory:
            return output.parent if user.output else output
        return results_folder(project, user) / "bench"
    if user.output:
        raise UsageError(
            "a session names its own files. Use --output-directory instead of --output."
        )
    if user.narrowed and not user.output_directory:  # a replay must not replace a shard's results
        return beside_results(project, user) / "selected" / config.session(shard)
    return results_folder(project, user) / config.session(shard)


def new_folder(project: Project, user: Options, purpose: str) -> Path:
    parent = beside_results(project, user)
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=parent)).absolute()


@contextmanager
def claimed(folder: Path, session: str, bench: Plan | None = None) -> Iterator[None]:
    """Wait for the place, and only then remove what an earlier run left there.

    A session has a whole folder, and `bench` only its own file.
    """
    place = folder / bench.runs[0].csv_name if bench else folder
    with locked(f"out-{digest(place.resolve())}", f"another run in {place}"):
        if bench:
            discard(place)
        else:
            for path in sorted(folder.rglob("*.json")):
                if (earlier := earlier_results(path)) and earlier.place.session == session:
                    discard(path.with_suffix(".csv"))
        yield


def earlier_results(path: Path) -> Results | None:
    with suppress(UsageError):  # damaged, so it proves nothing about other files
        return read_results(path)
    return None


def discard(csv: Path) -> None:
    """Make room for a run's two files, before anything can go wrong."""
    record, folder = sidecar(csv), csv.parent.resolve()
    for path, may_go in ((csv, _holds_results), (record, is_ours)):
        if path.exists() and not (path.is_file() and (not path.stat().st_size or may_go(path))):
            raise UsageError(
                f"{shown(path)} is in the way, and is not from a run of compilegate. "
                "Move it, or choose another place for the results."
            )
    if earlier := earlier_results(record):
        for name in earlier.files:
            path = folder / name
            # A downloaded record could name any file.
            if name.startswith((earlier.name, f"{TRACES}/")) and path.resolve() == path:
                _remove(path, folder)
    csv.unlink(missing_ok=True)
    record.unlink(missing_ok=True)


def _holds_results(csv: Path) -> bool:
    with suppress(UsageError):
        return bool(Sheet(csv, ("dev", "name", "batch_size")))
    with suppress(UsageError):
        return bool(read_checks(csv))
    return False


def _remove(path: Path, top: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # someone else's files are in it
        for folder in path.relative_to(top).parents[:-1]:
            (top / folder).rmdir()
