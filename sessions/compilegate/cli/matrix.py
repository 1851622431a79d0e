"""Print a workflow's jobs, as the JSON of a GitHub Actions matrix."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.project import Project, load_project
from ..ci.github import GitHub
from ..support.console import say
from ..support.errors import UsageError, unknown
from ..support.files import (
    file_name,
    read_json,
)
from . import coverage

Job = dict[str, Any]
_LABEL = "test-config/"
_MOST_JOBS = 256  # GitHub's limit for one matrix
_MINUTES, _DASHBOARD_MINUTES = 240, 720

EXAMPLES = ("pull", "periodic --selected inductor_timm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "workflows",
        nargs="+",
        metavar="WORKFLOW",
        help="one of pull, periodic and nightly, or your own",
    )
    add("--label", action="append", default=[], help="a label test-config/<name> keeps that config")
    add(
        "--event",
        type=Path,
        metavar="JSON",
        help="take labels from GitHub's event, or its ciflow tag",
    )
    add(
        "--selected",
        "--selected-test-configs",
        default="",
        metavar="A,B",
        help="keep these configs",
    )
    add("--runnable", action="store_true", help="leave out the jobs that have no machine or target")
    add("--missing", action="store_true", help="keep the runnable jobs that lack a row or target")


def run(
    workflows: list[str],
    label: list[str],
    event: Path | None,
    selected: str,
    runnable: bool,
    missing: bool,
) -> int:
    payload = read_json(event) if event else {}
    if not isinstance(payload, dict):
        raise UsageError(f"{event} is not an event of GitHub's. Pass $GITHUB_EVENT_PATH.")
    labels = [
        *label,
        *(given["name"] for given in (payload.get("pull_request") or {}).get("labels", ())),
    ]
    if number := _pull_request_of(payload.get("ref") or ""):
        labels += GitHub().labels(number)
    project = load_project()
    document: dict[str, Any] = {"include": matrix(project, workflows, labels, selected)}
    if runnable or missing:
        jobs, left_out = _runnable(project, document["include"], recording=missing)
        if left_out and selected.strip():
            raise UsageError(f"{left_out[0]}. It was asked for by name, so nothing is planned.")
        document = {"include": jobs, "left_out": left_out}
    say(json.dumps(document))
    return 0


def matrix(
    project: Project, workflows: Sequence[str], labels: Iterable[str] = (), selected: str = ""
) -> list[Job]:
    configs = project.configs_in(workflows)
    labels = (label.strip().lower() for label in labels)
    labelled = [label.removeprefix(_LABEL) for label in labels if label.startswith(_LABEL)]
    # One pull request starts several workflows, so a label may be meant for another of them.
    named = _narrowed(list(project.configs.values()), labelled, f"a label {_LABEL}<name>")
    configs = [config for config in configs if config in named] or configs
    configs = _narrowed(configs, selected.split(","), "the selected configs")
    rows = [
        {
            "config": config.name,
            "shard": shard,
            "num_shards": config.shards,
            "runner": _runner(project, config),
            "timeout": config.row.timeout_minutes
            or (_DASHBOARD_MINUTES if config.kind == "dashboard" else _MINUTES),
            "session": config.session(shard),
            "pins": pins,
            "id": config.session(shard) + (f"-{file_name(pins)}" if pins else ""),
        }
        for config in configs
        for pins in pin_sets(project, config) or ("",)
        for shard in range(1, config.shards + 1)
    ]
    if len(rows) > _MOST_JOBS:
        raise UsageError(f"{len(rows)} jobs are over GitHub's {_MOST_JOBS}. Split the workflow.")
    return rows


def _narrowed(configs: list[Config], names: Iterable[str], where: str) -> list[Config]:
    wanted = {name.strip().lower() for name in names if name.strip()}
    for name in sorted(wanted - {config.name.lower() for config in configs}):
        raise unknown("config", name, (config.name for config in configs), where)
    return [config for config in configs if not wanted or config.name.lower() in wanted]


def _runnable(
    project: Project, rows: Sequence[Job], *, recording: bool
) -> tuple[list[Job], list[str]]:
    """The jobs that can run here and say something, and why each other config is left out.

    For ``recording``, those are the jobs that lack a baseline row, and all that have a gate: its
    targets may be another machine's.
    """
    kept, reasons = [], {}
    for row in rows:
        config = project.configs[row["config"]]
        device, gated = config.options.device, any(run.gate for run in config.runs)
        named = config.row.runner or _runner_variable(config) or device in project.own_runners
        held = coverage.Coverage()
        if recording or gated:
            held = coverage.of_shard(project, config, row["shard"], row["pins"])
        if not (named or device == "cpu"):
            reasons[config.name] = f"no {device} runner is named; set RUNNER_{device.upper()}"
        elif held.untargeted and not recording:
            reasons[config.name] = "its gate has no target; run the `record` workflow"
        elif gated or not (recording and held.with_row == held.planned):
            kept.append(row)
    configs: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        configs.setdefault(reason, []).append(name)
    return kept, [f"{', '.join(names)}: left out, since {why}" for why, names in configs.items()]


def _runner_variable(config: Config) -> str:
    return os.environ.get(f"COMPILEGATE_RUNNER_{config.options.device.upper()}", "")


def _runner(project: Project, config: Config) -> str:
    device = config.options.device
    return config.row.runner or _runner_variable(config) or project.runners.get(device, device)


def _pull_request_of(tag: str) -> int | None:
    found = re.fullmatch(r"(?:refs/tags/)?ciflow/[\w.-]+/(\d+)", tag)
    return int(found[1]) if found else None
