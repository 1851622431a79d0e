"""Gating results against a project's baselines."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..catalog.project import Project
from ..gate.rules import Expectations
from ..options.derived import backend_name
from ..options.table import Options
from ..store.audit import Names
from ..store.check import expectations, gated
from ..store.results import Results
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import shown


def gate_run(project: Project, results: Results) -> Results:
    return gated(results, layers_of(project, results), _names(project))


def expected_of(project: Project, runs: Sequence[Results], user: Options) -> Expectations:
    """For stored results. An overlay that they name must still be there."""
    require_overlay(user.baselines)
    if not user.baselines and runs[0].baselines:
        require_overlay(str(project.root / runs[0].baselines), "the results' baselines folder")
    layers = layers_of(project, runs[0], user.baselines)
    return expectations(runs, layers, _names(project), strict=user.is_strict)


def layers_of(project: Project, results: Results, overlay: str = "") -> tuple[Path, ...]:
    recorded = results.baselines and project.root / results.baselines
    return project.baseline_layers(overlay or recorded)


def require_overlay(overlay: str, named_by: str = "--baselines") -> None:
    """A mistyped folder would otherwise read as one with no rows, which nothing can fail."""
    if overlay and not Path(overlay).is_dir():
        raise UsageError(
            f"{named_by} {overlay} is not a folder. Correct it, or accept into it first."
        )


def require_baselines(user: Options, configured: str = "") -> None:
    if user.accepting:
        return
    require_overlay(user.baselines)
    if configured and not user.baselines and not Path(configured).is_dir():
        absent = f"the config's baselines, {shown(Path(configured))}, do not exist"
        if user.is_strict:
            raise UsageError(f"{absent}. Correct the key, or record them with --accept.")
        notice(f"{absent}; record them with --accept")


def _names(project: Project) -> Names:
    suites, configured = project.suites, [config.options for config in project.configs.values()]
    return Names(
        {name: suite.entries for name, suite in suites.items()},
        [name for name, suite in suites.items() if suite.has_checkout or not suite.entries],
        {backend_name(options.backend) for options in configured},
        {options.device for options in configured},
    )
