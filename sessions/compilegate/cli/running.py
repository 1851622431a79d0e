"""Subcommands that plan, install and run."""

from __future__ import annotations

import shlex
from typing import Any

from ..catalog.flags import add_flags
from ..catalog.pin_sets import pin_sets
from ..catalog.plan import as_document, make_plan
from ..catalog.project import load_project
from ..envs import environments
from ..options.table import OPTIONS, Options
from ..running.bench import bench as run_bench
from ..running.conclusion import conclude
from ..running.kernels import trimmed_store
from ..running.workspace import make_pin_sets, prepare, refresh_locks
from ..support.console import notice, say
from ..support.files import as_json
from .command import command


def add_commands(commands: Any) -> None:
    parser = command(commands, "plan", plan, "dynamo_eager_torchbench-2 --json")
    parser.add_argument("session", help="<config>-<shard>, or <config> for all its shards")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, OPTIONS)

    parser = command(
        commands,
        "bench",
        bench,
        "timm --inductor --only mobilenetv2_100",
        "custom --only models.py:tiny --backend aot_eager --training",
    )
    parser.add_argument("suite", help="timm, huggingface, torchbench, custom, or one of your own")
    add_flags(parser)

    parser = command(commands, "env", env, "timm", "custom --pins my-pins")
    parser.add_argument("suite", help="the suite whose pins to install")
    add_flags(parser, ["pins", "strict"])

    parser = command(commands, "lock", lock, "", "timm --upgrade")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all that are in use")
    parser.add_argument("--pins", metavar="DIR", default="", help="lock this set instead")
    parser.add_argument(
        "--upgrade", action="store_true", help="move unpinned packages to their newest"
    )

    parser = command(commands, "prune", prune, "--days 0")
    parser.add_argument("--days", type=float, default=14, help="keep what was used since (14)")


def plan(session: str, json: bool, user: Options) -> int:
    """Show a session's models and runs, without installing anything."""
    project = load_project()
    plans = [make_plan(project, *each, user) for each in project.sessions(session)]
    selection = plans[0].runs[0].selection
    for text in (*plans[0].notices, *(selection.unmatched if selection else ())):
        notice(text)
    if json:
        say(as_json(as_document(plans, whole_config=session == plans[0].config.name)).rstrip())
        return 0
    for each in plans:
        for run in each.runs:
            say(f"{each.config.session(each.shard)}, {run.name}\n  {shlex.join(run.command)}")
            say(f"  {len(run.models)} models: {' '.join(run.models)}" if run.models else "")
    return 0


def bench(suite: str, user: Options) -> int:
    """Run a suite in its pinned env, with upstream's flags, and gate the results."""
    project = load_project()
    return conclude(project, dict([run_bench(project, suite, user)]), user)


def env(suite: str, user: Options) -> int:
    """Build a suite's env, and print its interpreter as the last line."""
    project = load_project()
    with prepare(project, project.suite(suite), user) as workspace:
        for name, check in workspace.env.checks.items():
            say(f"{name}: {check}")
        say(str(workspace.env.python))
    return 0


def lock(suites: list[str], pins: str, upgrade: bool) -> int:
    """Bring the locks in line with the pins, and give them hashes."""
    project = load_project()
    for name, each in refresh_locks(project, suites, pins, upgrade=upgrade, hashed=True).items():
        say(f"{name}: {len(each.packages)} packages")
    for config in () if pins else project.configs.values():
        if not suites or config.row.suite in suites:
            make_pin_sets(project, config, all_releases=True)
            for folder in pin_sets(project, config):
                overlay = str(project.root / folder)
                refresh_locks(project, [config.row.suite], overlay, upgrade=upgrade, hashed=True)
                say(f"{config.row.suite} with {folder}: locked")
    return 0


def prune(days: float) -> int:
    """Remove the envs and built kernels that have not been used lately, and no env in use."""
    removed = environments.prune(days)
    lines = [*(f"removed {path}" for path in removed), f"dropped {trimmed_store(days)[1]} kernels"]
    say("\n".join([*lines, f"{len(removed)} removed"]))
    return 0
