"""The models that a comparison runs, and running them under one pin set after another."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from ..catalog.configs import Config
from ..catalog.flags import parse_flags
from ..catalog.plan import make_plan
from ..catalog.project import Project
from ..envs.candidates import Move
from ..envs.lock_files import Lock
from ..envs.pins import PinSet, anchor_wheels, load_pins
from ..options.table import Options
from ..reports.merge import require_complete
from ..running.bench import bench
from ..running.folders import scratch_folder
from ..running.session import Session
from ..running.workspace import refresh_locks
from ..store.history import Commit
from ..store.results import Results
from ..support.console import notice, one_line
from ..support.errors import UsageError, unknown
from .commits import Repository


@dataclass(frozen=True)
class Case:
    """One model in one run of a config or a suite, whichever shard's ``session`` it is in."""

    config: str
    run: str
    model: str
    session: str = field(compare=False)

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

    def pins(self, overlay: Path | None = None) -> PinSet:
        names = {name: None for suite in self.suites for name in self.project.suite(suite).pins}
        layers = (*self.project.pin_layers, *([overlay] if overlay else []))
        return load_pins(self.project.pin_table, layers, names)

    def stage(self, name: str, source: Path | None, *moves: Move) -> Path:
        """A copy of a pin set to change and lock, so that the user's own is left alone."""
        folder = self.folder / name / "pins"
        if source is None:
            folder.mkdir(parents=True)
        else:
            sets = [
                each.name for each in source.iterdir() if each.is_dir() and each.name != "locks"
            ]
            shutil.copytree(source, folder, ignore=lambda *_: sets, copy_function=shutil.copyfile)
            anchor_wheels(folder, source)
        for move in moves:
            move.write(folder)
        return folder

    def lock(self, pins: Path) -> dict[str, Lock]:
        return refresh_locks(self.project, self.suites, str(pins))

    def run(self, pins: Path, only: Measured | None = None) -> Measured:
        """Everything, or ``only`` the cases of an earlier result. The files go beside the pins."""
        self.lock(pins)
        return self.measure(Options(pins=str(pins)), pins.parent, only)

    def measure(self, own: Options, folder: Path, only: Measured | None = None) -> Measured:
        measured: Measured = {}
        places = {config.session(shard): (config, shard) for config, shard in self.shards}
        for session in places or [self.suite]:
            user = self.user | own | Options(output_directory=str(folder))
            if only is not None:
                cases = [case for case in only if _session_for(case, places) == session]
                if not cases:
                    continue
                selectors = {only[case].selectors.get(case.model, case.model) for case in cases}
                user |= Options(only=tuple(sorted(selectors)))
                if places:
                    user |= Options(run=tuple(sorted({only[case].name for case in cases})))
            if places:
                ours = Session(self.project, *places[session], user)
                runs = ours.run()
                if ours.lost:
                    raise UsageError(f"{session} could not run with {', '.join(ours.lost)}.")
            else:
                runs = dict([bench(self.project, session, user)])
            require_complete(runs.values(), "evidence")
            measured.update(
                {
                    Case(run.place.config or session, _run_name(run), name, session): run
                    for run in runs.values()
                    for name in run.records
                }
            )
        return {case: run for case, run in measured.items() if only is None or case in only}


def _session_for(case: Case, places: Mapping[str, tuple[Config, int]]) -> str:
    """Its own, unless that shard is gone. Any shard can run a model that is named."""
    others = (session for session, (config, _) in places.items() if config.name == case.config)
    return case.session if case.session in places else next(others, case.session)


def _run_name(run: Results) -> str:
    return f"{run.name} with {run.place.pins}" if run.place.pin_sets else run.name


def parse_workload(
    project: Project, words: Sequence[str], purpose: str, folder: Path | None = None
) -> Workload:
    """``<suite> [bench flags]``, or ``<session>... [flags]``."""
    names, user = parse_selection(words, purpose)
    suites = {
        name: each.name
        for each in project.suites.values()
        for name in (each.name, each.report_name)
    }
    suite = suites.get(names[0], "") if len(names) == 1 else ""
    if len(names) == 1 and not (suite or project.config(re.sub(r"-\d+$", "", names[0]))):
        raise unknown("suite or session", names[0], [*suites, *project.configs])
    shards = [] if suite else [each for name in names for each in project.sessions(name)]
    if user.only:  # named models belong to no shard
        shards = list({config.name: (config, shard) for config, shard in reversed(shards)}.values())
    return Workload(project, suite, shards, user, folder or scratch_folder(project, user, purpose))


def parse_selection(words: Sequence[str], purpose: str) -> tuple[list[str], Options]:
    words = list(words[1:] if words and words[0] in ("bench", "-s") else words)
    names = list(takewhile(lambda word: not word.startswith("-"), words))
    user = parse_flags(words[len(names) :])
    if not names:
        raise UsageError("say what to run after `--`: a suite with bench flags, or sessions.")
    if user.chose("pins", "python", "accept", "accept_failures", "output"):
        raise UsageError(
            f"{purpose} picks its own pins and files. Drop --pins, --python, --accept, --output."
        )
    return names, user


@dataclass(frozen=True)
class OwnCode:
    """A selection, to be run at commits of the repository with their own code, table and pins."""

    repository: Repository
    words: Sequence[str]
    folder: Path

    @classmethod
    def of(cls, project: Project, words: Sequence[str], purpose: str) -> OwnCode:
        repository = Repository(project.root)
        repository.require_relative(words)
        _, user = parse_selection(words, purpose)
        return cls(repository, words, scratch_folder(project, user, purpose))

    def run(self, commit: Commit, only: Measured | None = None) -> Measured:
        """Cold, and with the cost of compiling counted, so that commits can be compared."""
        notice(f"running {commit.short}: {one_line(commit.subject)}")
        folder = self.folder / commit.short
        with self.repository.at(commit.id) as project:
            workload = parse_workload(project, self.words, "", folder)
            own = Options(cache=False, with_compile_cost=True, strict=False)
            return workload.measure(own, folder, only)
