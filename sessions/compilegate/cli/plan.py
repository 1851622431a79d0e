"""Show a session's models and runs, without installing anything."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from typing import Any

from ..catalog.plan import Plan, make_plan
from ..catalog.project import load_project
from ..catalog.selection import without_the_empty
from ..options.flags import add_flags
from ..options.table import OPTIONS, Options
from ..support.console import notice, say
from ..support.files import as_json
from ..support.secrets import redact_variables

EXAMPLES = ("dynamo_eager_torchbench-2 --json",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", help="<config>-<shard>, or <config> for all its shards")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, OPTIONS)


def run(session: str, json: bool, user: Options) -> int:
    project = load_project()
    plans = without_the_empty(
        project.sessions(session),
        lambda shard: make_plan(project, *shard, user),
        is_meant=lambda _: user.narrowed,
    )
    for text in (*plans[0].notices, *plans[0].runs[0].unmatched):
        notice(text)
    if json:
        say(as_json(_document(plans, whole_config=session == plans[0].config.name)).rstrip())
        return 0
    for plan in plans:
        for run in plan.runs:
            say(f"{plan.config.session(plan.shard)}, {run.name}\n  {shlex.join(run.command)}")
            say(f"  {len(run.models)} models: {' '.join(run.models)}" if run.models else "")
    return 0


def _document(plans: Sequence[Plan], *, whole_config: bool) -> dict[str, Any]:
    """For one shard or for all of a config's."""
    config, shard = plans[0].config, plans[0].shard
    runs = {planned.name: planned.run for plan in plans for planned in plan.runs}
    models: dict[str, list[str]] = {name: [] for name in runs}
    for planned in (planned for plan in plans for planned in plan.runs):
        models[planned.name] += planned.models
    return {
        "version": 1,
        "session": config.name if whole_config else config.session(shard),
        "config": config.name,
        "shard": None if whole_config else shard,
        "num_shards": config.shards,
        "suite": config.row.suite,
        "models": sorted({name for names in models.values() for name in names}),
        "runs": [
            {
                "name": name,
                "tool": run.tool,
                "flags": list(run.flags),
                "env": redact_variables(run.env),
                "output": run.output,
                "mode": run.options.mode,
                "dtype": run.options.dtype,
                "variant": run.variant,
                "models": sorted(set(models[name])) if whole_config else models[name],
            }
            for name, run in runs.items()
        ],
    }
