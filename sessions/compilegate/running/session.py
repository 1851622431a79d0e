"""A session, as a row of stages: claim a folder, plan, adapt, prepare, measure and gate."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.plan import Plan, PlannedRun, make_plan, with_dashboard_tag
from ..catalog.project import Project
from ..catalog.selection import EmptySelection
from ..options.declaring import Role
from ..options.derived import SCOPE_WORDS, spell
from ..options.table import Options
from ..store.results import Place, Results
from ..support.console import notice
from ..support.errors import CompilegateError, UsageError
from ..support.files import file_name, shown
from . import machine
from .execution import Execution
from .folders import claimed, session_folder
from .gating import require_baselines
from .recorder import discard
from .tools import carry_out, heed_batch_sizes
from .workspace import Workspace, make_pin_sets, prepare


@dataclass
class Session:
    """One shard of a config. ``lost`` names each pin set that could not run to its end."""

    project: Project
    config: Config
    shard: int
    user: Options
    study: bool = False
    lost: list[str] = field(default_factory=list)

    def run(self, folder: Path | None = None) -> dict[Path, Results]:
        """``folder`` takes the results as it is. By default, each session has its own."""
        if self.user.output:
            raise UsageError(
                "a session names its own files. Use --output-directory instead of --output."
            )
        name = self.config.session(self.shard)
        require_baselines(self.user, self.config.options.baselines)
        folder = folder or session_folder(self.project, name, self.user)
        with claimed(folder, name):
            if not self._pin_sets():
                return dict(self._stages(self.user, folder))
            results: dict[Path, Results] = {}
            for pins, user in self._pin_sets().items():
                try:
                    results.update(self._stages(user, folder / file_name(pins)))
                except EmptySelection:
                    raise
                except CompilegateError as error:
                    notice(f"error with {pins}: {error}")
                    self.lost.append(pins)
            return results

    def users(self) -> list[Options]:
        """The user's options, once for each pin set."""
        return list(self._pin_sets().values()) or [self.user]

    def install(self) -> None:
        for user in self.users():
            for planned in self._plan(user).runs:
                with prepare(self.project, planned.suite, planned.options, planned.requirements):
                    pass

    def _pin_sets(self) -> dict[str, Options]:
        if not self.user.is_strict:
            make_pin_sets(self.project, self.config)
        chosen = () if self.user.chose("pins", "python") else pin_sets(self.project, self.config)
        return {each: self.user | Options(pins=shown(self.project.root / each)) for each in chosen}

    def _stages(self, user: Options, folder: Path) -> Iterator[tuple[Path, Results]]:
        with ExitStack() as stack:
            workspaces: dict[str, Workspace] = {}

            def workspace(planned: PlannedRun) -> Workspace:
                if planned.suite.name not in workspaces:
                    ready = prepare(
                        self.project, planned.suite, planned.options, planned.requirements
                    )
                    workspaces[planned.suite.name] = stack.enter_context(ready)
                return workspaces[planned.suite.name]

            plan, adapted = self._plan(user), ""
            device = plan.runs[0].options.device
            # Where it could not adapt anyway, the runner's own look at the device will do.
            firm = user.chose("device") or plan.runs[0].options.is_strict
            if not machine.may_have(device) or not (
                firm or machine.has(device, workspace(plan.runs[0]).env)
            ):
                adapted = _adapt_to_cpu(plan, user)
                user |= Options(device="cpu")
                plan = self._plan(user)
            _clear_the_way(plan, folder)
            for planned in plan.runs:
                csv, place = folder / planned.csv_name, self._place(plan, planned, user, adapted)
                yield (
                    csv,
                    carry_out(Execution(self.project, planned, workspace(planned), csv, place)),
                )

    def _plan(self, user: Options) -> Plan:
        return make_plan(self.project, self.config, self.shard, user)

    def _place(self, plan: Plan, planned: PlannedRun, user: Options, adapted: str) -> Place:
        config, pins = plan.config, self.project.relative(planned.options.pins)
        replayed = with_dashboard_tag(config, user).having(Role.REPLAYED)
        if config.kind == "accuracy":
            replayed |= Options(mode=planned.options.mode)
        else:
            replayed |= Options(run=(planned.name,))
        listed = self.project.configs.get(config.name)
        start: tuple[str, ...] = ("env", f"TEST_CONFIG={config.name}", "nox", "-s", "ci")
        if listed:  # with another shard count this shard may be no session, but any can replay
            start = ("nox", "-s", config.session(min(self.shard, listed.shards)))
        sets = pin_sets(self.project, config)
        return Place(
            config.name,
            self.shard,
            config.shards,
            tuple(each.name for each in plan.runs),
            pins,
            (*start, "--", *spell(replayed)),
            adapted,
            narrowed=user.narrowed,
            variant=planned.run.variant,
            pin_sets=sets if pins in sets else (),
            study=self.study,
            overrides=(*plan.overrides, *_ambient_overrides(planned)),
        )


def _clear_the_way(plan: Plan, folder: Path) -> None:
    for text in plan.notices:
        notice(text)
    heed_batch_sizes(plan.runs[0])
    for planned in plan.runs:
        discard(folder / planned.csv_name)
        (folder / planned.run.output).unlink(missing_ok=True)


def _adapt_to_cpu(plan: Plan, user: Options) -> str:
    options = plan.runs[0].options
    missing = f"{plan.config.name} needs a {options.device} device, and this machine has none"
    if user.chose("device") or options.is_strict or plan.config.kind != "accuracy":
        raise UsageError(f"{missing}. Pass --device cpu to run on the CPU on purpose.")
    adapted = "on the CPU in float32, against CPU baselines"
    if not user.chose("mode") and len({run.options.mode for run in plan.runs}) > 1:
        adapted += ", without training"
    notice(f"{missing}: it runs {adapted}")
    return f"no {options.device} device: ran {adapted}"


def _ambient_overrides(planned: PlannedRun) -> Iterator[str]:
    """A variable of the user's shell that moves the run to other baseline rows."""
    options, declared = planned.options, planned.run.env
    for word, applies in SCOPE_WORDS.items():
        if applies(options, {**os.environ, **declared}) and not applies(options, declared):
            yield f"{word} (from the environment)"
