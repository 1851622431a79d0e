"""The models that a comparison runs, and running them under one pin set after another."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..catalog.configs import Config, find_session
from ..catalog.flags import parse_flags
from ..catalog.plan import make_plan
from ..catalog.project import Project
from ..envs.locks import Lock
from ..envs.pins import Pin, load_pins
from ..options.table import Options
from ..reports.merge import require_complete
from ..running.bench import bench
from ..running.folders import scratch_folder
from ..running.session import Session
from ..running.workspace import refresh_locks
from ..store.results import Results
from ..support.errors import UsageError, unknown
from ..support.files import write_text


class Case(NamedTuple):
    """One model in one run of one session, or of a suite that is benchmarked directly."""

    session: str
    run: str
    model: str

    def __str__(self) -> str:
        return f"{self.model} in {self.session}, {self.run}"


Measured = dict[Case, Results]


@dataclass(frozen=True)
class Workload:
    project: Project
    suite: str
    shards: Sequence[tuple[Config, int]]
    user: Options
    folder: Path

    @property
    def suites(self) -> list[str]:
        runs = (
            run for each in self.shards for run in make_plan(self.project, *each, self.user).runs
        )
        return [self.suite] if self.suite else sorted({run.suite.name for run in runs})

    def pins(self, overlay: Path | None = None) -> dict[str, Pin]:
        names = {name: None for suite in self.suites for name in self.project.suite(suite).pins}
        layers = (*self.project.pin_layers, *([overlay] if overlay else []))
        return dict(load_pins(self.project.pin_table, layers, names).pins)

    def stage(self, name: str, source: Path | None, changed: Collection[Pin] = ()) -> Path:
        """A copy of a pin set to change and lock, so that the user's own is left alone."""
        folder = self.folder / name / "pins"
        if source is None:
            folder.mkdir(parents=True)
        else:
            sets = [
                each.name for each in source.iterdir() if each.is_dir() and each.name != "locks"
            ]
            shutil.copytree(source, folder, ignore=lambda *_: sets, copy_function=shutil.copyfile)
        for pin in changed:
            write_text(folder / f"{pin.name}.txt", pin.text())
        return folder

    def lock(self, pins: Path) -> dict[str, Lock]:
        return refresh_locks(self.project, self.suites, str(pins))

    def run(self, pins: Path, only: Measured | None = None) -> Measured:
        """Everything, or ``only`` the cases of an earlier result. The files go beside the pins."""
        self.lock(pins)
        measured: Measured = {}
        places = {config.session(shard): (config, shard) for config, shard in self.shards}
        for session in places or [self.suite]:
            user = self.user | Options(pins=str(pins), output_directory=str(pins.parent))
            if only is not None:
                cases = [case for case in only if case.session == session]
                if not cases:
                    continue
                selectors = {only[case].selectors.get(case.model, case.model) for case in cases}
                user |= Options(only=tuple(sorted(selectors)))
                if places:
                    user |= Options(run=tuple(sorted({case.run for case in cases})))
            if places:
                runs = Session(self.project, *places[session], user).run()
            else:
                runs = dict([bench(self.project, session, user)])
            require_complete(runs.values(), "evidence")
            measured.update(
                {
                    Case(session, run.name, name): run
                    for run in runs.values()
                    for name in run.records
                }
            )
        return {case: run for case, run in measured.items() if only is None or case in only}


def parse_workload(project: Project, words: Sequence[str], purpose: str) -> Workload:
    """``<suite> [bench flags]``, or ``<session>... [flags]``."""
    words = list(words[1:] if words and words[0] in ("bench", "-s") else words)
    names = list(takewhile(lambda word: not word.startswith("-"), words))
    user = parse_flags(words[len(names) :])
    if not names:
        raise UsageError("say what to run after `--`: a suite with bench flags, or sessions.")
    if user.chose("pins", "python", "accept", "accept_failures", "output"):
        raise UsageError(
            f"{purpose} picks its own pins and files. Drop --pins, --python, --accept, --output."
        )
    suites = {
        name: each.name
        for each in project.suites.values()
        for name in (each.name, each.report_name)
    }
    suite = suites.get(names[0], "") if len(names) == 1 else ""
    if (
        len(names) == 1
        and not suite
        and names[0].rpartition("-")[0] not in project.configs
        and names[0] not in project.configs
    ):
        raise unknown("suite or session", names[0], [*suites, *project.configs])
    shards = (
        [] if suite else [each for name in names for each in find_session(name, project.configs)]
    )
    if user.only:  # named models belong to no shard
        shards = list({config.name: (config, shard) for config, shard in reversed(shards)}.values())
    return Workload(project, suite, shards, user, scratch_folder(project, user, purpose))
