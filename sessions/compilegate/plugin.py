"""The nox sessions. They need no nox virtualenv: compilegate keeps its own, shared by all."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nox
import nox.registry

from .catalog.configs import Config
from .catalog.project import Project, load_project
from .catalog.selection import without_the_empty
from .options.flags import parse_flags
from .support.commands import interruptible
from .support.console import harmless, one_line
from .support.errors import CompilegateError, UsageError, explain, unknown
from .support.secrets import redact

Body = Callable[[nox.Session], int]


def register(root: str | os.PathLike[str] | None = None) -> None:
    """Add a session for every config and shard. ``root`` defaults to the noxfile's folder."""
    try:
        project = load_project(Path(root) if root else _noxfile_folder())
    except (CompilegateError, OSError) as error:
        raise SystemExit(f"compilegate: error: {harmless(redact(explain(error)))}") from None
    for config in project.configs.values():
        _register_config(project, config)
    if project.has_builtin_configs:
        doc = "The shard that TEST_CONFIG, SHARD_NUMBER and NUM_TEST_SHARDS name."
        add_session("ci", doc, partial(_run_from_environment, project))
    if "bump" not in nox.registry.get():
        doc = "Move a pin, compare, and prepare a branch: nox -s bump -- torch [--to X] [--pr]"
        add_session("bump", doc, partial(_bump, project))


def _noxfile_folder() -> Path | None:
    """nox changes to the noxfile's folder before it loads the file."""
    return Path.cwd() if Path("noxfile.py").exists() else None


def add_session(
    name: str, doc: str, body: Body, *, parallel: bool = False, **keywords: Any
) -> None:
    def run(session: nox.Session) -> None:
        try:
            with interruptible():
                status = body(session)
        except (CompilegateError, OSError) as error:
            session.error(harmless(redact(explain(error))).removesuffix("."))  # nox adds its own
        if status:
            session.error("see the verdict above")

    run.__doc__ = doc
    nox.session(name=name, python=False, default=False, allow_parallel=parallel, **keywords)(run)


def _register_config(project: Project, config: Config) -> None:
    suite, device = config.row.suite, config.options.device
    backend = config.options.backend.rpartition(":")[2]
    what = one_line(config.row.description) or f"{suite} {config.kind}, {backend} on {device}"
    # nox's -t takes every session with a tag, so the umbrella has none: its shards would repeat.
    tags = list(dict.fromkeys([config.name, backend, suite, device]))
    shards = range(1, config.shards + 1)
    for shard in shards:
        body = partial(_run_shard, project, config, shard)
        doc = f"{what}; shard {shard} of {config.shards}."
        add_session(config.session(shard), doc, body, parallel=config.kind == "accuracy", tags=tags)
    add_session(config.name, f"{what}; every shard.", partial(_run_all_shards, project, config))


def _run_shard(
    project: Project, config: Config, shard: int, session: nox.Session, folder: Path | None = None
) -> int:
    # Imported late: listing sessions should not pay for it.
    from .running.execute import conclude, execute, install
    from .running.execution import Request

    request = Request(project, config, shard, parse_flags(session.posargs), folder)
    if session._runner.global_config.install_only:
        install(request)
        return 0
    return conclude(request, execute(request))


def _run_all_shards(project: Project, config: Config, session: nox.Session) -> int:
    """Every shard runs, even after a red or empty one.

    A named model runs once, unless runs list it.
    """
    user = parse_flags(session.posargs)
    once = user.only and config.listed_models.isdisjoint(user.only)
    statuses = without_the_empty(
        [1] if once else range(1, config.shards + 1),
        lambda shard: _run_shard(project, config, shard, session),
        is_meant=lambda _: user.narrowed,
    )
    return max(statuses)


def _run_from_environment(project: Project, session: nox.Session) -> int:
    name = os.environ.get("TEST_CONFIG", "").strip()
    if not name:
        raise UsageError("TEST_CONFIG is not set. Set it to a config, such as one from `nox -l`.")
    if (config := project.config(name)) is None:
        raise unknown("config", name, project.configs, "TEST_CONFIG")
    numbers = [
        os.environ.get(name, "").strip() or "1" for name in ("SHARD_NUMBER", "NUM_TEST_SHARDS")
    ]
    if not all(map(str.isdecimal, numbers)) or not 1 <= int(numbers[0]) <= int(numbers[1]):
        raise UsageError(
            f"SHARD_NUMBER must be from 1 to NUM_TEST_SHARDS, but they are {' and '.join(numbers)}."
        )
    shard, shards = map(int, numbers)
    folder = parse_flags(session.posargs).output_directory or project.root / "test" / "test-reports"
    config = replace(config, row=replace(config.row, shards=shards))
    return _run_shard(project, config, shard, session, Path(folder))


def _bump(project: Project, session: nox.Session) -> int:
    from .cli import bump

    return bump.main(project, session.posargs)
