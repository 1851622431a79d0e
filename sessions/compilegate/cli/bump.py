"""``nox -s bump``: move a pin, show what that does, and prepare a branch or a pull request."""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..catalog.project import Project
from ..ci.pull_request import Branch, PullRequest, add_publishing_flags
from ..comparing.comparison import compare_pins
from ..comparing.workload import Workload, parse_workload
from ..envs import candidates
from ..envs.pins import Pin, pin_table
from ..gate.judge import Kind
from ..reports.report import Report
from ..reports.text import as_markdown, as_terminal, code
from ..running.workspace import all_pins, refresh_locks
from ..store.accept import accept
from ..support.console import say
from ..support.errors import UsageError, unknown
from ..support.files import write_text
from ..support.secrets import redact


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="nox -s bump --",
        allow_abbrev=False,
        description="Move a pin, compare, and prepare a branch. Other arguments say what to "
        "compare; by default, every config of the pull workflow that uses the pin.",
    )
    made.add_argument("pin", help="the pin to move, such as torch or timm")
    made.add_argument(
        "--to", default="", help="a release, commit, branch, tag or `nightly` (default: the newest)"
    )
    add_publishing_flags(made)
    return made


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options, rest = parser().parse_known_args(arguments[:cut])
    return options, [*rest, *arguments[cut + 1 :]]


def main(project: Project, arguments: Sequence[str]) -> int:
    options, selection = _parse(arguments)
    if options.pin not in (table := pin_table(project.pin_table, project.pin_layers)):
        raise unknown("pin", options.pin, table)
    pins = all_pins(project)
    if options.pin not in pins.pins:
        raise UsageError(f"pin {options.pin} has no file to bump. Write pins/{options.pin}.txt.")
    branch = Branch(project.root, f"bump/{options.pin}")
    branch.require_ready(project.root / "pins", project.baselines)
    pull = PullRequest.prepared(branch, options.remote, options.base) if options.pr else None

    move = candidates.move(pins, options.pin, options.to)
    moved, target = move.pins, move.pins[0]
    if target.label == pins[options.pin].label:
        say(f"{options.pin} is already at {target.label}.")
        return 0
    if not selection or selection[0].startswith("-"):
        selection = [*_affected(project, moved), *selection]
    # What ran on the CPU for want of a GPU is no evidence for the GPU.
    workload = replace(parse_workload(project, selection, "bump"), may_adapt=False)
    if not any(pin.name in workload.pins().pins for pin in moved):
        raise UsageError(f"nothing that you selected uses {options.pin}. Select a suite that does.")
    new = workload.stage("new", None, move)
    refresh_locks(project, (), str(new))
    comparison = compare_pins(workload, workload.stage("old", None), new)
    say(as_terminal(comparison))
    if set(comparison.model_runs.values()) == {Kind.ON_BASE}:
        raise UsageError("every model fails on both sides, which is no evidence. Select others.")

    for pin in _with_recorded_commits(moved, comparison):
        write_text(new / pin.file, pin.text())
    files = {project.root / "pins" / path.relative_to(new): path for path in new.rglob("*.txt")}
    files.update(_improved_baselines(workload, comparison))
    title = f"Bump {options.pin} from {pins[options.pin].label} to {target.label}"
    commit = branch.commit(files, title, comparison.headline)
    say(f"Branch {branch.name} is at {commit[:12]}: {title}")
    if pull:
        say(pull.publish(title, _body(comparison, selection)))
    return comparison.exit_code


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


def _with_recorded_commits(moved: Sequence[Pin], comparison: Report) -> Iterator[Pin]:
    commits = {name: commit for run in comparison.runs for name, commit in run.commits.items()}
    return (
        replace(pin, commit=commits[pin.name])
        for pin in moved
        if pin.version and pin.name in commits
    )


def _improved_baselines(workload: Workload, comparison: Report) -> Mapping[Path, Path]:
    """Only improvements: a regression is for a person to accept."""
    project, copy = workload.project, workload.folder / "baselines"
    if project.baselines.exists():
        shutil.copytree(project.baselines, copy)
    usual = (run for run in comparison.runs if run.task == "accuracy" and not run.baselines)
    if runs := [replace(run, pin_set="default") for run in usual]:
        accept(runs, [*project.baseline_layers()[:-1], copy], only="improvements")
    return {project.baselines / path.relative_to(copy): path for path in copy.glob("default/*")}


def _body(comparison: Report, selection: Sequence[str]) -> str:
    parts = [
        f"Compared: {code(redact(' '.join(selection)))}",
        as_markdown(comparison, commands=False),
    ]
    if comparison.exit_code:
        parts.insert(0, "The regressions are not accepted: the baselines hold improvements only.")
    return "\n\n".join(parts)
