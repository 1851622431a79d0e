"""Put the rows and targets that the baselines lack on a branch. No failure is accepted."""

from __future__ import annotations

import argparse
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from compilegate_runner.records import Status

from ..catalog.project import Project, load_project
from ..ci.pull_request import Branch, PullRequest, add_publishing_flags
from ..reports.text import code
from ..store.accept import accept
from ..store.expectations import layers_of
from ..store.history import status_of
from ..store.results import Results, find_results
from ..store.targets import read_targets, targets_path, update_targets
from ..support.console import one_line, say
from ..support.errors import UsageError
from ..support.files import (
    file_digest,
)

_BRANCH, _TITLE = "record/baselines", "Record the missing baselines and targets"

EXAMPLES = ("downloads/ --pr",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", type=Path, help="results files, or folders of them")
    add_publishing_flags(parser)


def run(results: list[Path], pr: bool, remote: str, base: str | None) -> int:
    project = load_project()
    branch = Branch(project.root, _BRANCH)
    pull = PullRequest.prepared(branch, remote, base) if pr else None
    _record(project, list(find_results(results).values()), branch, pull)
    return 0


def _record(
    project: Project, runs: Sequence[Results], branch: Branch, pull: PullRequest | None
) -> None:
    """Rows and targets that exist stay as they are, and no failure is accepted."""
    by_layers: dict[tuple[Path, ...], list[Results]] = {}
    for run in runs:
        by_layers.setdefault(layers_of(project, run), []).append(run)
    for layers in by_layers:
        if not layers[-1].resolve().is_relative_to(project.root):
            raise UsageError(f"{layers[-1]} is outside the repository. Use `compilegate accept`.")
    branch.require_ready(*(layers[-1] for layers in by_layers))
    with tempfile.TemporaryDirectory() as scratch:
        files: dict[Path, Path] = {}
        for number, (layers, its) in enumerate(by_layers.items()):
            files.update(_added(its, layers, Path(scratch, str(number))))
        failures = [
            f"{model} in {run.label}: {status}"
            for run in runs
            for model, checks in run.checks_by_model.items()
            if (status := status_of(checks)) not in (Status.PASS, Status.NOT_APPLICABLE)
        ]
        for failure in failures:
            say(f"not recorded: {one_line(failure)}")
        if not files:
            return say("Nothing is missing that these results could add.")
        commit = branch.commit(files, _TITLE, f"They come from {len(runs)} runs.")
    say(f"Branch {branch.name} is at {commit[:12]}: {_TITLE}")
    if pull:
        body = ["These rows and targets were measured on this repository's own runners."]
        if failures:
            body.append("These models did not pass, and are not recorded:")
        say(pull.publish(_TITLE, "\n\n".join([*body, "\n".join(f"- {code(f)}" for f in failures)])))
    return None


def _added(runs: Sequence[Results], layers: Sequence[Path], copy: Path) -> Mapping[Path, Path]:
    """Each file of the top layer that changes, with its new contents in ``copy``."""
    top, working = layers[-1], [*layers[:-1], copy]
    if top.exists():
        shutil.copytree(top, copy)
    if any(run.task == "accuracy" for run in runs):
        accept(runs, working, only="missing")
    for run in runs:
        known = {key for layer in working for key in read_targets(targets_path(layer, run.pin_set))}
        if new := {key: value for key, value in run.gated_values if key not in known}:
            update_targets(targets_path(copy, run.pin_set), new)
    made = {top / path.relative_to(copy): path for path in copy.rglob("*") if path.is_file()}
    return {place: path for place, path in made.items() if file_digest(place) != file_digest(path)}
