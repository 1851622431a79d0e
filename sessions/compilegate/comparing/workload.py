"""The models that a comparison runs, and running them under one pin set after another."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from ..catalog.configs import Config
from ..catalog.plan import make_plan
from ..catalog.project import Project
from ..envs.candidates import Move
from ..envs.lock_files import Lock
from ..envs.pins import PinSet, anchor_wheels, load_pins
from ..options.flags import parse_flags
from ..options.table import Options
from ..reports.merge import require_complete
from ..running.execute import execute
from ..running.execution import Request
from ..running.folders import new_folder
from ..running.workspace import refresh_locks
from ..store import history
from ..store.history import Case, Commit, Entry, cases_of
from ..store.results import Results
from ..support.console import notice, one_line
from ..support.errors import ToolError, UsageError
from ..support.files import digest
from .commits import Repository

Measured = dict[Case, Results]


@dataclass(frozen=True)
class Workload:
    project: Project
    shards: Sequence[tuple[Config, int]]
    user: Options
    folder: Path
    may_adapt: bool = True
    import_first: tuple[str, ...] = ()

    @property
    def suites(self) -> list[str]:
        plans = (make_plan(self.project, *shard, self.user) for shard in self.shards)
        return sorted({run.suite.name for plan in plans for run in plan.runs})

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
                path.name for path in source.iterdir() if path.is_dir() and path.name != "locks"
            ]
            shutil.copytree(source, folder, ignore=lambda *_: sets, copy_function=shutil.copyfile)
            anchor_wheels(folder, source)
        for move in moves:
            move.write(folder)
        return folder

    def lock(self, pins: Path) -> dict[str, Lock]:
        return refresh_locks(self.project, self.suites, str(pins))

    def run(self, pins: Path, only: Collection[Case] | None = None) -> Measured:
        """Everything, or ``only`` some cases of an earlier result. The files go beside the pins."""
        if not self.user.python:
            self.lock(pins)
        return self.measure(Options(pins=str(pins)), pins.parent, only)

    def measure(self, own: Options, folder: Path, only: Collection[Case] | None = None) -> Measured:
        measured: Measured = {}
        places = {config.session(shard): (config, shard) for config, shard in self.shards}
        for session, (config, shard) in places.items():
            user = self.user | own | Options(output_directory=str(folder))
            if only is not None:
                if not (cases := [case for case in only if _session_for(case, places) == session]):
                    continue
                user |= Options(only=tuple(sorted({case.selector for case in cases})))
                user |= Options(run=tuple(sorted({case.run_name for case in cases})))
            request = Request(self.project, config, shard, user, needs_baselines=False)
            request = replace(request, may_adapt=self.may_adapt, import_first=self.import_first)
            runs, lost = execute(request)
            if lost:
                raise ToolError(f"{session} could not run with {', '.join(lost)}.")
            require_complete(runs.values(), "evidence")
            measured.update({case: run for run in runs.values() for case in cases_of(run)})
        return {case: run for case, run in measured.items() if only is None or case in only}


def _session_for(case: Case, places: Mapping[str, tuple[Config, int]]) -> str:
    """Its own, unless that shard is gone. Any shard can run a model that is named."""
    others = (session for session, (config, _) in places.items() if config.name == case.config)
    return case.session if case.session in places else next(others, case.session)


def parse_workload(
    project: Project, words: Sequence[str], purpose: str, *, takes_python: bool = False
) -> Workload:
    """``<suite> [bench flags]``, or ``<session>... [flags]``."""
    names, user = _parse_selection(words, purpose)
    if user.python and not takes_python:
        raise UsageError(f"{purpose} installs its own torch here. Drop --python.")
    return _workload(project, names, user, new_folder(project, user, purpose))


def _workload(project: Project, names: Sequence[str], user: Options, folder: Path) -> Workload:
    shards = [shard for name in names for shard in project.runnable(name)]
    if user.only:  # named models belong to no shard
        by_config = {config.session(1): (config, shard) for config, shard in reversed(shards)}
        shards = list(by_config.values())
    return Workload(project, shards, user, folder)


def _parse_selection(words: Sequence[str], purpose: str) -> tuple[list[str], Options]:
    words = list(words[1:] if words and words[0] in ("bench", "-s") else words)
    names = list(takewhile(lambda word: not word.startswith("-"), words))
    user = parse_flags(words[len(names) :])
    if not names:
        raise UsageError("say what to run after `--`: a suite with bench flags, or sessions.")
    if user.chose("pins", "accept", "accept_failures", "output"):
        raise UsageError(
            f"{purpose} picks its own pins and files. Drop --pins, --accept, --output."
        )
    if os.sep in user.python:  # each commit runs in another folder
        user |= Options(python=os.path.abspath(user.python))
    return names, user


@dataclass(frozen=True)
class OwnCode:
    """A selection, to be run at commits of the repository with their own code, table and pins."""

    repository: Repository
    words: Sequence[str]
    names: Sequence[str]
    user: Options
    folder: Path

    @classmethod
    def of(cls, project: Project, words: Sequence[str], purpose: str) -> OwnCode:
        repository = Repository(project.root)
        repository.require_relative(words)
        names, user = _parse_selection(words, purpose)
        return cls(repository, words, names, user, new_folder(project, user, purpose))

    @property
    def selection(self) -> str:
        return digest(list(self.words))

    def stored(self, store: Path, commit: Commit) -> list[Entry]:
        """What the history has of this selection at a commit, if that is all of it."""
        known = (e for e in history.entries(store, [commit.id]) if e.selection == self.selection)
        whole = [entry for entry in known if not (entry.gap or entry.unchecked)]
        complete = whole and len({(entry.key, *entry.models) for entry in whole}) >= whole[0].runs
        return whole if complete else []

    def run(self, commit: Commit, only: Collection[Case] | None = None) -> Measured:
        """Cold, and with the cost of compiling counted, so that commits can be compared."""
        notice(f"running {commit.short}: {one_line(commit.subject)}")
        folder = self.folder / commit.short
        with self.repository.at(commit.id) as project:
            workload = _workload(project, self.names, self.user, folder)
            if self.user.python:  # which may have the work tree installed
                first = str(project.root), str(project.root / "src")
                workload = replace(workload, import_first=first)
            own = Options(cache=False, with_compile_cost=True, strict=False)
            return workload.measure(own, folder, only)
