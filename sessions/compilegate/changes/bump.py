"""``nox -s bump``: move a pin, show what that does, and prepare a branch or a pull request."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..catalog.project import Project
from ..ci.github import GitHub
from ..envs.git import git
from ..envs.pins import Pin, load_pins, pin_table
from ..reports.text import code
from ..running.workspace import refresh_locks
from ..store.accept import accept
from ..support.console import notice, say
from ..support.errors import UsageError, unknown
from ..support.files import write_text
from ..support.secrets import redact
from . import candidates, describe
from .branch import Branch
from .compare import Comparison, compare
from .workload import Workload, parse_workload

_DEFAULT_TOKEN_NOTE = (
    "This pull request was made with a workflow's default token, so it starts no workflows. "
    "Close and reopen it to start them, or set the `BUMP_TOKEN` secret."
)


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="nox -s bump --",
        allow_abbrev=False,
        description="Other arguments say what to compare, as for `compilegate compare`. By "
        "default, that is every config of the pull workflow that uses the pin.",
    )
    parser.add_argument("pin", help="such as torch or timm")
    parser.add_argument(
        "--to", default="", help="a release, commit, branch or tag (default: the newest)"
    )
    parser.add_argument("--pr", action="store_true", help="push, and open or update a pull request")
    parser.add_argument("--remote", default="origin", help="to push to (origin)")
    parser.add_argument("--base", help="of the pull request (default: the current branch)")
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options, rest = parser.parse_known_args(arguments[:cut])
    return options, [*rest, *arguments[cut + 1 :]]


def main(project: Project, arguments: Sequence[str]) -> int:
    options, selection = _parse(arguments)
    table = pin_table(project.pin_table, project.pin_layers)
    if options.pin not in table:
        raise unknown("pin", options.pin, table)
    pins = load_pins(project.pin_table, project.pin_layers, table, required=False).pins
    if options.pin not in pins:
        raise UsageError(f"pin {options.pin} has no file to bump. Write pins/{options.pin}.txt.")
    branch = Branch(project.root, f"bump/{options.pin}")
    branch.require_ready(project.root / "pins", project.baselines)
    base = options.base or git("branch", "--show-current", cwd=project.root)
    if options.pr and not base:
        raise UsageError("HEAD is on no branch. Pass --base, for the pull request.")
    github = (
        GitHub(git("remote", "get-url", "--", options.remote, cwd=project.root))
        if options.pr
        else None
    )

    target = candidates.moved_to(pins[options.pin], options.to)
    if target.label == pins[options.pin].label:
        say(f"{options.pin} is already at {target.label}.")
        return 0
    moved = candidates.with_tied(target, pins)
    if not selection or selection[0].startswith("-"):
        selection = [*_affected(project, moved), *selection]
    workload = parse_workload(project, selection, "bump")
    if not any(pin.name in workload.pins() for pin in moved):
        raise UsageError(f"nothing that you selected uses {options.pin}. Select a suite that does.")
    new = workload.stage("new", None, moved)
    refresh_locks(project, (), str(new))
    comparison = compare(workload, workload.stage("old", None), new)
    say(describe.as_terminal(comparison))
    if len(comparison.still_failing) == len(comparison.new):
        raise UsageError("every model fails on both sides, which is no evidence. Select others.")

    for pin in _with_recorded_commits(moved, comparison):
        write_text(new / f"{pin.name}.txt", pin.text())
    files = {project.root / "pins" / each.relative_to(new): each for each in new.rglob("*.txt")}
    files.update(_improved_baselines(workload, comparison))
    title = f"Bump {options.pin} from {pins[options.pin].label} to {target.label}"
    commit = branch.commit(files, title, describe.headline(comparison))
    say(f"Branch {branch.name} is at {commit[:12]}: {title}")
    if github:
        branch.push(options.remote)
        body = _body(comparison, selection)
        say(github.set_pull_request(branch.name, base, title, body))
    return int(bool(comparison.regressions))


def _affected(project: Project, moved: Sequence[Pin]) -> list[str]:
    names = [
        config.name
        for config in project.configs.values()
        if "pull" in config.row.workflows
        and any(pin.name in project.suite(config.row.suite).pins for pin in moved)
    ]
    if not names:
        raise UsageError(
            f"no config of the pull workflow uses {moved[0].name}. Name what to compare."
        )
    return names


def _with_recorded_commits(moved: Sequence[Pin], comparison: Comparison) -> Iterator[Pin]:
    commits = {name: each for run in comparison.new.values() for name, each in run.commits.items()}
    return (
        replace(pin, commit=commits[pin.name])
        for pin in moved
        if pin.version and pin.name in commits
    )


def _improved_baselines(workload: Workload, comparison: Comparison) -> Mapping[Path, Path]:
    """Only improvements: a regression is for a person to accept."""
    project, copy = workload.project, workload.folder / "baselines"
    if project.baselines.exists():
        shutil.copytree(project.baselines, copy)
    unique = {
        run.run_id: run
        for run in comparison.new.values()
        if run.task == "accuracy" and not run.baselines
    }
    if unique:
        runs = [replace(run, pin_set="default") for run in unique.values()]
        accept(runs, [*project.baseline_layers()[:-1], copy], only_improvements=True)
    return {project.baselines / each.relative_to(copy): each for each in copy.glob("default/*")}


def _body(comparison: Comparison, selection: Sequence[str]) -> str:
    parts = [f"Compared: {code(redact(' '.join(selection)))}", describe.as_markdown(comparison)]
    if comparison.regressions:
        parts.insert(0, "The regressions are not accepted: the baselines hold improvements only.")
    if os.environ.get("COMPILEGATE_DEFAULT_TOKEN") == "true":
        notice(_DEFAULT_TOKEN_NOTE)
        parts.insert(0, _DEFAULT_TOKEN_NOTE)
    return "\n\n".join(parts)
