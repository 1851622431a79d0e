"""A session's plan: its runs, each with its options and models. Planning installs nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..support.errors import UsageError, unknown
from .configs import Config, Run
from .flags import Parser, at_least, parse_flags, spell
from .options import Options, layered
from .project import Project
from .runs import runs_of
from .selection import Selection, select
from .suites import MODES, Suite
from .target_files import smoke_runs


@dataclass(frozen=True)
class PlannedRun:
    run: Run
    suite: Suite
    options: Options
    selection: Selection | None
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return Path(self.run.output).stem

    @property
    def csv_name(self) -> str:
        """Where upstream's own output is JSON, our pair of files must not take its name."""
        return self.run.output if self.run.output.endswith(".csv") else f"{self.name}_record.csv"

    @property
    def models(self) -> list[str]:
        return [each.model.name for each in self.selection.entries] if self.selection else []


@dataclass(frozen=True)
class Plan:
    config: Config
    shard: int
    runs: tuple[PlannedRun, ...]
    notices: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "session": self.config.session(self.shard),
            "config": self.config.name,
            "shard": self.shard,
            "num_shards": self.config.shards,
            "suite": self.config.suite,
            "models": sorted({name for each in self.runs for name in each.models}),
            "runs": [
                {
                    "name": each.name,
                    "tool": each.run.tool,
                    "flags": list(each.run.flags),
                    "env": dict(each.run.env),
                    "output": each.run.output,
                    "mode": each.options.mode,
                    "dtype": each.options.dtype,
                    "variant": each.run.variant,
                    "models": each.models,
                }
                for each in self.runs
            ],
        }


def make_plan(project: Project, config: Config, shard: int, given: Mapping[str, Any]) -> Plan:
    """``given`` holds the user's flags, which override the config's."""
    config = _overridden(config, given)
    tag = given.get("dashboard_tag", os.environ.get("DASHBOARD_TAG"))
    runs, notices = runs_of(config, shard, project.suite(config.suite).report_name, tag)
    planned = [
        _plan_run(project, config, shard, run, given) for run in runs if _chosen(config, run, given)
    ]
    for name in given.get("run", ()):
        if name not in (each.name for each in planned):
            raise unknown("run", name, (Path(each.output).stem for each in runs))
    if not planned:
        raise UsageError(
            f"these options select none of the runs of {config.session(shard)}. Drop some."
        )
    return Plan(config, shard, tuple(planned), tuple(notices))


def _overridden(config: Config, given: Mapping[str, Any]) -> Config:
    device = given.get("device", config.device)
    if device != config.device:
        config = replace(config, device=device, label="")
        if device == "cpu" and config.kind == "accuracy":  # upstream's CPU rule
            config = replace(
                config,
                dtype="",
                modes=("inference",) if "inference" in config.modes else config.modes,
            )
        elif device == "cpu":
            config = replace(config, dtype="float32")
    if given.get("targets") and (runs := smoke_runs(Path(given["targets"]), config)):
        config = replace(config, runs=runs)
    if "mode" in given:
        config = replace(config, modes=(given["mode"],))
    if "backend" in given and config.kind != "explicit":
        config = replace(config, backend=given["backend"])
    return replace(config, dtype=given.get("dtype", config.dtype))


def _chosen(config: Config, run: Run, given: Mapping[str, Any]) -> bool:
    """Where a config lists its runs, a mode or task picks among them instead of changing them."""
    if "run" in given and Path(run.output).stem not in given["run"]:
        return False
    if run.tool == "cachebench" and "mode" in given:
        return given["mode"] in run.flags
    if config.kind == "accuracy" or run.tool != "bench":
        return True
    declared = layered(parse_flags(run.flags))
    return all(given[key] == getattr(declared, key) for key in ("mode", "task") if key in given)


def _plan_run(
    project: Project, config: Config, shard: int, run: Run, given: Mapping[str, Any]
) -> PlannedRun:
    suite = project.suite(run.suite)
    suite = replace(suite, requirements=suite.requirements + config.requirements)
    implied: dict[str, Any] = {
        "device": config.device,
        "isa": config.isa,
        "baselines": str(config.baselines or ""),
    }
    if run.shard is None:  # a run that belongs to one shard covers its whole suite there
        implied.update(total_partitions=config.shards, partition_id=shard - 1)
    if config.kind == "explicit":
        implied["backend"] = config.backend
    if run.tool == "cachebench":
        return _plan_cachebench(suite, run, given)
    if run.tool != "bench":
        return PlannedRun(run, suite, layered(implied, given), None, (run.tool, *run.flags))
    flags = {
        **{key: value for key, value in implied.items() if value != ""},
        **parse_flags(run.flags),
        **given,
    }
    if config.exclude and "only" not in flags:
        flags["exclude_exact"] = [*flags.get("exclude_exact", ()), *config.exclude]
    return plan_bench(suite, run, flags)


def _plan_cachebench(suite: Suite, run: Run, given: Mapping[str, Any]) -> PlannedRun:
    """Its flags are those of upstream's cachebench script, not of the runner."""
    parser = Parser(prog="cachebench")
    parser.add_argument("--mode", choices=MODES, default="training")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeat", type=at_least(1), default=1)
    parser.add_argument("--dynamic", dest="dynamic_batch_only", action="store_true")
    parser.add_argument("-m", "--model", dest="only", action="append")
    parser.add_argument("--benchmark")
    flags = {key: value for key, value in vars(parser.parse_args(run.flags)).items() if value}
    flags.pop("benchmark", None)
    flags.update(task="performance", dtype="amp" if flags["mode"] == "training" else "bfloat16")
    return plan_bench(suite, run, {"only": list(run.models), **flags, **given})


def plan_bench(suite: Suite, run: Run, flags: Mapping[str, Any]) -> PlannedRun:
    options = layered(flags)
    shown = {
        key: value
        for key, value in flags.items()
        if key not in ("run", "dashboard_tag", "checkout", "targets")
    }
    variables = ["env", *(f"{name}={value}" for name, value in run.env.items())] if run.env else []
    command = (*variables, "compilegate", "bench", suite.name, *spell(shown))
    return PlannedRun(run, suite, options, select(suite, options), command)
