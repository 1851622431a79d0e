"""Where results go."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..catalog.options import layered
from ..catalog.project import Project
from ..gate.results import read_results
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import shown, write_text
from .bench import require_overlay
from .recorder import discard


def require_baselines(given: Mapping[str, Any], configured: Path | None = None) -> None:
    if not given.keys().isdisjoint(["accept", "accept_failures"]):
        return
    require_overlay(given.get("baselines", ""))
    if configured and "baselines" not in given and not configured.is_dir():
        absent = f"the config's baselines, {shown(configured)}, do not exist"
        if layered(given).is_strict:
            raise UsageError(f"{absent}. Correct the key, or record them with --accept.")
        notice(f"{absent}; record them with --accept")


def results_folder(project: Project, given: Mapping[str, Any]) -> Path:
    if given.get("output_directory"):
        return Path(given["output_directory"])
    if not (project.results.parent / ".gitignore").exists():
        write_text(project.results.parent / ".gitignore", "*\n")
    return project.results


def scratch_folder(project: Project, given: Mapping[str, Any], purpose: str) -> Path:
    """A new folder, not among the results, where `report` and `accept` would take its runs in."""
    parent = results_folder(project, given)
    parent = parent if given.get("output_directory") else parent.parent
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=parent)).absolute()


def clear_session(folder: Path, session: str) -> None:
    """An earlier run of this session may have had other runs. Only our own files are removed."""
    for path in sorted(folder.rglob("*.json")):
        try:
            earlier = read_results(path)
        except UsageError:
            continue
        if earlier and earlier.place.session == session:
            discard(path.with_suffix(".csv"))
