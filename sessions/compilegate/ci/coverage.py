"""Which of the planned model-runs have a baseline row, and which gates have a target."""

from __future__ import annotations

from collections.abc import Iterator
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
    planned: int = 0
    with_row: int = 0
    untargeted: tuple[str, ...] = ()  # the gated runs that have no target on any hardware

    def plus(self, other: Coverage) -> Coverage:
        return Coverage(
            self.planned + other.planned,
            self.with_row + other.with_row,
            self.untargeted + other.untargeted,
        )

    @property
    def is_whole(self) -> bool:
        return self.with_row == self.planned and not self.untargeted


def of_config(project: Project, config: Config, pins: str = "") -> Coverage:
    total = Coverage()
    for each in [pins] if pins else pin_sets(project, config) or [""]:
        for shard in range(1, config.shards + 1):
            total = total.plus(of_shard(project, config, shard, each))
    return total


def of_shard(project: Project, config: Config, shard: int, pins: str) -> Coverage:
    total = Coverage()
    for planned in make_plan(project, config, shard, Options()).runs:
        for part in _of_run(project, planned, pins and str(project.root / pins)):
            total = total.plus(part)
    return total


def _of_run(project: Project, planned: PlannedRun, pins: str) -> Iterator[Coverage]:
    options, suite = planned.options, planned.suite
    layers, pin_set = project.baseline_layers(options.baselines), pin_set_of(project, suite, pins)
    if planned.run.gate:
        known = {key.run for layer in layers for key in read_targets(targets_path(layer, pin_set))}
        yield Coverage(untargeted=() if planned.name in known else (planned.name,))
    elif planned.run.tool == "bench" and options.task == "accuracy":
        files = [read_baseline(baseline_path(layer, pin_set, suite.name)) for layer in layers]
        rows = rows_for(files, scope_of(options, planned.run.env))
        yield Coverage(len(planned.models), sum((name, "") in rows for name in planned.models))
