"""Show the share of each workflow's accuracy model-runs that have a baseline row."""

from __future__ import annotations

import argparse
import os
from functools import reduce
from typing import NamedTuple

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.plan import PlannedRun, make_plan
from ..catalog.project import Project, load_project
from ..options.derived import scope_of
from ..options.table import Options
from ..running.workspace import pin_set_of
from ..store.baselines import baseline_path, read_baseline, rows_for
from ..store.targets import read_targets, targets_path
from ..support.console import say, table

EXAMPLES = ("", "periodic --pins pins/torch-2.11")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workflows", nargs="*", metavar="WORKFLOW", help="default: all of them")
    add("--pins", metavar="DIR", default="", help="count the rows of this pin set")
    add("--by-config", action="store_true", help="give a line to each config")


def run(workflows: list[str], pins: str, by_config: bool) -> int:
    project = load_project()
    known = dict.fromkeys(
        name for config in project.configs.values() for name in config.row.workflows
    )
    totals: dict[tuple[str, str], Coverage] = {}
    for workflow in workflows or known:
        for config in project.configs_in([workflow]):
            line = workflow, config.name if by_config else config.options.device
            counted = _of_config(project, config, pins and os.path.abspath(pins))
            totals[line] = totals.get(line, Coverage()).plus(counted)
    header = ["workflow", "config" if by_config else "device", "model-runs", "with a row", "share"]
    rows = [
        [*line, planned, with_row, f"{with_row / planned:.0%}", measured]
        for line, (planned, with_row, measured, _) in totals.items()
        if planned
    ]
    say(table([[*header, "measured there"], *rows]))
    if untargeted := [name for total in totals.values() for name in total.untargeted]:
        say(f"\nGates with no target: {', '.join(dict.fromkeys(untargeted))}")
    return 0


class Coverage(NamedTuple):
    """A row may cover a scope in which it was never ``measured``, through a ``*``."""

    planned: int = 0
    with_row: int = 0
    measured: int = 0
    untargeted: tuple[str, ...] = ()  # the gated runs that have no target on any hardware

    def plus(self, other: Coverage) -> Coverage:
        return Coverage(
            self.planned + other.planned,
            self.with_row + other.with_row,
            self.measured + other.measured,
            self.untargeted + other.untargeted,
        )


def _of_config(project: Project, config: Config, pins: str = "") -> Coverage:
    sets, shards = [pins] if pins else pin_sets(project, config) or [""], range(config.shards)
    parts = (of_shard(project, config, shard + 1, folder) for folder in sets for shard in shards)
    return reduce(Coverage.plus, parts)


def of_shard(project: Project, config: Config, shard: int, pins: str) -> Coverage:
    runs, overlay = make_plan(project, config, shard, Options()).runs, pins and project.root / pins
    return reduce(Coverage.plus, (_of_run(project, run, str(overlay)) for run in runs))


def _of_run(project: Project, planned: PlannedRun, pins: str) -> Coverage:
    options, suite = planned.options, planned.suite
    layers, pin_set = project.baseline_layers(options.baselines), pin_set_of(project, suite, pins)
    if planned.run.gate:
        known = {key.run for layer in layers for key in read_targets(targets_path(layer, pin_set))}
        return Coverage(untargeted=() if planned.name in known else (planned.name,))
    if planned.run.tool == "bench" and options.task == "accuracy":
        files = [read_baseline(baseline_path(layer, pin_set, suite.name)) for layer in layers]
        scope, models = scope_of(options, planned.run.env), planned.models
        rows = rows_for(files, scope)
        held = [name for name in models if (name, "") in rows]
        measured = {
            model for file in files for m in file.measured if m.scope == scope for model in m.models
        }
        return Coverage(len(models), len(held), len(measured.intersection(held)))
    return Coverage()
