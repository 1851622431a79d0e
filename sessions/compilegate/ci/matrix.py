"""GitHub Actions' ``include`` list, from the config table."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..catalog.configs import Config
from ..catalog.project import Project
from ..support.errors import UsageError, unknown
from ..support.files import file_name

_LABEL = "test-config/"
_MOST_JOBS = 256  # GitHub's limit for one matrix


def matrix(
    project: Project, workflows: Sequence[str], labels: Iterable[str] = (), selected: str = ""
) -> list[dict[str, Any]]:
    known = {name for config in project.configs.values() for name in config.row.workflows}
    for name in workflows:
        if name not in known:
            raise unknown("workflow", name, known)
    configs = [
        each for each in project.configs.values() if set(each.row.workflows) & set(workflows)
    ]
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
            "session": config.session(shard),
            "pins": pins,
            "id": config.session(shard) + (f"-{file_name(pins)}" if pins else ""),
        }
        for config in configs
        for pins in config.row.pin_sets or ("",)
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


def _runner(project: Project, config: Config) -> str:
    variable = os.environ.get(f"COMPILEGATE_RUNNER_{config.options.device.upper()}")
    return (
        config.row.runner
        or variable
        or project.runners.get(config.options.device, config.options.device)
    )


def pull_request_of(tag: str) -> int | None:
    found = re.fullmatch(r"(?:refs/tags/)?ciflow/[\w.-]+/(\d+)", tag)
    return int(found[1]) if found else None
