"""Which of the planned model-runs have a baseline row, and which gates have a target."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.plan import PlannedRun, make_plan
from ..catalog.project import Project
from ..options.derived import scope_of
from ..options.table import Options
from ..running.workspace import pin_set_of
from ..store.baselines import baseline_path, read_baseline, rows_for
from ..store.targets import read_targets, targets_path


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


def of_config(project: Project, config: Config, pins: str = "") -> Coverage:
    sets, shards = [pins] if pins else pin_sets(project, config) or [""], range(config.shards)
    parts = (of_shard(project, config, shard + 1, each) for each in sets for shard in shards)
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
        measured = (any(scope in file.measured_scopes(name) for file in files) for name in held)
        return Coverage(len(models), len(held), sum(measured))
    return Coverage()
