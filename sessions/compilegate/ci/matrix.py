"""GitHub Actions' ``include`` list, from the config table."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.project import Project
from ..support.errors import UsageError, unknown
from ..support.files import file_name
from . import coverage

Job = dict[str, Any]
_LABEL = "test-config/"
_MOST_JOBS = 256  # GitHub's limit for one matrix
_MINUTES, _DASHBOARD_MINUTES = 240, 720


def configs_in(project: Project, workflows: Sequence[str]) -> list[Config]:
    known = {name for config in project.configs.values() for name in config.row.workflows}
    for name in workflows:
        if name not in known:
            raise unknown("workflow", name, known)
    return [each for each in project.configs.values() if set(each.row.workflows) & set(workflows)]


def matrix(
    project: Project, workflows: Sequence[str], labels: Iterable[str] = (), selected: str = ""
) -> list[Job]:
    configs = configs_in(project, workflows)
    labelled = [each.removeprefix(_LABEL) for each in labels if each.startswith(_LABEL)]
    # One pull request starts several workflows, so a label may be meant for another of them.
    named = _narrowed(list(project.configs.values()), labelled, f"a label {_LABEL}<name>")
    configs = [each for each in configs if each in named] or configs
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
    wanted = {each.strip().lower() for each in names if each.strip()}
    for name in sorted(wanted - {each.name.lower() for each in configs}):
        raise unknown("config", name, (each.name for each in configs), where)
    return [each for each in configs if not wanted or each.name.lower() in wanted]


def runnable(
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


def pull_request_of(tag: str) -> int | None:
    found = re.fullmatch(r"(?:refs/tags/)?ciflow/[\w.-]+/(\d+)", tag)
    return int(found[1]) if found else None
