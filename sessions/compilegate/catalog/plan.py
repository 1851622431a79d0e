"""A session's plan: its runs, each with its options and models. Planning installs nothing."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..options.declaring import Role
from ..options.derived import settings_of, spell
from ..options.table import Options
from ..support.errors import UsageError, unknown
from ..support.secrets import redact_variables
from ..upstream.target_files import read_upstream_targets
from .configs import Config, Run
from .pin_sets import pin_sets
from .project import Project
from .runs import runs_of
from .selection import Selection, select
from .suites import Suite


@dataclass(frozen=True)
class PlannedRun:
    """``requirements`` are those that the config adds to the suite's."""

    run: Run
    suite: Suite
    selection: Selection | None
    requirements: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def options(self) -> Options:
        return self.run.options

    @property
    def csv_name(self) -> str:
        """Where upstream's own output is JSON, our pair of files must not take its name."""
        return self.run.output if self.run.output.endswith(".csv") else f"{self.name}_record.csv"

    @property
    def models(self) -> list[str]:
        return [entry.model.name for entry in self.selection.entries] if self.selection else []

    @property
    def command(self) -> tuple[str, ...]:
        """What would make this run outside its session."""
        if self.selection is None:
            return (self.run.tool, *self.run.flags)
        assigned = [f"{name}={value}" for name, value in redact_variables(self.run.env).items()]
        flags = spell(self.options.without("run", "dashboard_tag", "checkout", "targets"))
        return (
            *["env"] * bool(assigned),
            *assigned,
            "compilegate",
            "bench",
            self.suite.name,
            *flags,
        )


@dataclass(frozen=True)
class Plan:
    """``overrides`` are the user's flags that make it check something other than its config."""

    config: Config
    shard: int
    runs: tuple[PlannedRun, ...]
    notices: tuple[str, ...]
    overrides: tuple[str, ...]


def make_plan(project: Project, config: Config, shard: int, user: Options) -> Plan:
    user = with_dashboard_tag(config, user)
    runs, notices = _runs(project, _overridden(config, user), shard, user)
    chosen = [run for run in runs if _chosen(config, run, user)]
    for name in user.run:
        if name not in (run.name for run in chosen):
            raise unknown("run", name, (run.name for run in runs))
    if not chosen:
        raise UsageError(
            f"these options select none of the runs of {config.session(shard)}. Drop some."
        )
    planned = tuple(_plan_run(project, config, run, user) for run in chosen)
    return Plan(config, shard, planned, tuple(notices), _overrides(project, config, shard, user))


def with_dashboard_tag(config: Config, user: Options) -> Options:
    if config.kind == "dashboard" and "DASHBOARD_TAG" in os.environ:
        return Options(dashboard_tag=os.environ["DASHBOARD_TAG"]) | user
    return user


def _runs(
    project: Project, config: Config, shard: int, user: Options
) -> tuple[list[Run], list[str]]:
    report_name = project.suite(config.row.suite).report_name
    runs, notices = runs_of(config, shard, report_name, user.dashboard_tag)
    part = Options(total_partitions=config.shards, partition_id=shard - 1)

    def complete(run: Run) -> Run:
        # A run that belongs to one shard covers its whole suite there.
        whole = run.shard is not None or run.tool == "cachebench"
        return replace(run, options=project.defaults | (Options() if whole else part) | run.options)

    return list(map(complete, runs)), notices


def _overridden(config: Config, user: Options) -> Config:
    """The flags that decide which runs a config makes, and what their files are called."""
    row, options = config.row, config.options
    if user.chose("device") and user.device != options.device:
        row, options = replace(row, label=""), options | Options(device=user.device)
        if user.device == "cpu" and config.kind == "accuracy":  # upstream's CPU rule
            row = replace(row, modes=("inference",) if "inference" in row.modes else row.modes)
            options = options.without("dtype")
        elif user.device == "cpu" and config.kind == "dashboard":
            options |= Options(dtype="float32")
    if user.chose("mode"):
        row = replace(row, modes=(user.mode,))
    if config.kind != "explicit":
        options |= user.keeping("backend", "dtype")
    targets = read_upstream_targets(Path(user.targets)) if user.targets else ()
    smoke_runs = tuple(
        Run(
            run.output,
            row.suite,
            run.options,
            tuple(spell(run.options)),
            {**row.env, **run.env},
            gate=("speedup",),
        )
        for run in (target.run for target in targets)
        if run
    )
    return replace(config, row=row, options=options, runs=smoke_runs or config.runs)


def _chosen(config: Config, run: Run, user: Options) -> bool:
    """Where a config lists its runs, a mode or task picks among them instead of changing them."""
    if user.run and run.name not in user.run:
        return False
    picking = {"bench": ("mode", "task"), "cachebench": ("mode",)}.get(run.tool, ())
    return config.kind == "accuracy" or not user.differing_from(run.options).chose(*picking)


def _plan_run(project: Project, config: Config, run: Run, user: Options) -> PlannedRun:
    options, suite = run.options | user, project.suite(run.suite)
    if user.chose("dtype") and not user.chose("keep_dtypes"):
        options = options.without("keep_dtypes")
    if run.tool == "bench" and config.row.exclude and not options.only:
        options = Options(exclude_exact=config.row.exclude).add_to(options)
    if config.kind == "dashboard":  # which has accuracy runs too
        asked = options.export_profiler_trace or os.environ.get("EXPORT_PROFILER_TRACE") == "1"
        options = options.without("export_profiler_trace")
        if asked and options.task == "performance":
            options |= Options(export_profiler_trace=True)
    run = replace(run, options=options)
    if run.tool not in ("bench", "cachebench"):
        return PlannedRun(run, suite, None, config.row.requirements)
    planned = plan_bench(suite, run, force_probes=user.chose("probes"))
    return replace(planned, requirements=config.row.requirements)


def plan_bench(suite: Suite, run: Run, *, force_probes: bool = True) -> PlannedRun:
    settings_of(run.options)  # options that cannot work together are refused before any work
    return PlannedRun(run, suite, select(suite, run.options, force_probes=force_probes))


def _overrides(project: Project, config: Config, shard: int, user: Options) -> tuple[str, ...]:
    checked = user.having(Role.CHECKS)
    if project.relative(user.pins) in pin_sets(project, config):
        checked = checked.without("pins")
    if user.baselines:
        checked |= Options(baselines=os.path.abspath(user.baselines))
    own = _runs(project, config, shard, Options())[0] if checked.chosen else []
    differing = {name for run in own for name in checked.differing_from(run.options).chosen}
    return tuple(shlex.join(spell(user.keeping(n))) for n in user.chosen if n in differing)


def as_document(plans: Sequence[Plan], *, whole_config: bool) -> dict[str, Any]:
    """The JSON of ``compilegate plan``, for one shard or for all of a config's."""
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
