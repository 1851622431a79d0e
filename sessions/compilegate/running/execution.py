"""What is asked for, and one planned run of it with all that carrying it out takes."""

from __future__ import annotations

import datetime
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from compilegate_runner.protocol import Settings
from compilegate_runner.records import Record, Status

from ..catalog.configs import Config
from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..envs import git
from ..options.derived import scope_of, settings_of
from ..options.table import Options
from ..store.results import Place, Results
from ..support.secrets import redact, redact_variables, redactor
from . import machine
from .recorder import Recorder
from .variables import private, worker_environ
from .workspace import Workspace


@dataclass(frozen=True)
class Request:
    """One shard of a config. ``folder`` takes its results as it is, in place of the usual one.

    The results of a ``study`` are marked, so that no report or baseline takes them in.
    """

    project: Project
    config: Config
    shard: int
    user: Options
    folder: Path | None = None
    study: bool = False
    may_adapt: bool = True
    needs_baselines: bool = True
    import_first: tuple[str, ...] = ()  # folders that win over the interpreter's own packages
    kernel_store: str = ""  # a folder in place of the usual store
    triage_seconds: int = 0  # how long a failure may be shrunk


@dataclass(frozen=True)
class Execution:
    request: Request
    planned: PlannedRun
    workspace: Workspace
    csv: Path
    place: Place
    replayed: Options

    @property
    def project(self) -> Project:
        return self.request.project

    @property
    def options(self) -> Options:
        return self.planned.options

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.options)

    @cached_property
    def environ(self) -> dict[str, str]:
        variables = worker_environ(self.workspace.env, self.planned)
        recording = self.planned.recording if self.planned.selection else None
        if first := (*self.request.import_first, *(recording.paths if recording else ())):
            paths = filter(None, [*first, variables.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(paths)
        return variables

    @cached_property
    def redact(self) -> Callable[[str], str]:
        secrets = private(os.environ.items(), self.options.pass_env)
        return redactor({**os.environ, **self.planned.run.env}, secrets)

    def but(self, options: Options, **variables: str) -> Execution:
        run = self.planned.run
        run = replace(run, options=run.options | options, env={**run.env, **variables})
        return replace(self, planned=replace(self.planned, run=run))

    def recorder(self, names: Iterable[str] = ()) -> Recorder:
        """Start the run's files, with every model, or else each of ``names``, as unfinished."""
        planned, options, workspace = self.planned, self.options, self.workspace
        selection, env = planned.selection, workspace.env
        entries = selection.entries if selection else ()
        whole, recording = bool(selection and selection.whole), planned.recording
        origins = {entry.model.name: entry.model.origin for entry in entries}
        checkouts = {
            pin.name: pin.commit for pin in workspace.needs.pins.pins.values() if pin.checkout
        }
        commit, dirty = git.state_of(self.project.root)
        settings = asdict(self.settings)
        for free in (settings["backend_options"], settings["inductor_config"]):
            free.update({key: redact(text) for key, text in free.items() if isinstance(text, str)})
        results = Results(
            name=planned.name,
            suite=planned.suite.name,
            task=options.task if planned.run.tool == "bench" else planned.run.tool,
            scope=scope_of(options, {**env.environ(), **planned.run.env}),
            models=tuple(
                Record(name, Status.UNFINISHED, origin=origins.get(name, ""))
                for name in names or origins
            ),
            place=self.place,
            options=self.replayed,
            run_id=uuid.uuid4().hex,
            started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            root=str(self.project.root),
            commit=commit,
            dirty=dirty,
            command=planned.command,
            env=redact_variables(planned.run.env),
            settings=settings,
            tag=redact(options.tag),
            whole_suite=whole,
            skipped=selection.skipped if selection else {},
            selectors={entry.model.name: entry.selector for entry in entries if entry.selector},
            budgets={entry.model.name: entry.budgets for entry in entries if entry.budgets},
            baselines=self.project.relative(options.baselines),
            require_baseline=options.require_baseline,
            pin_set=workspace.pin_set,
            pins={**env.checks, **{name: f"checkout of {at}" for name, at in checkouts.items()}},
            pin_labels={
                name: env.differences.get(name, pin.label)
                for name, pin in workspace.needs.pins.pins.items()
            },
            commits=env.commits,
            versions={"python": env.python_version, **env.versions, **checkouts},
            hardware=machine.describe(options.device),
            strict=options.is_strict,
            watched=recording.watched(planned.suite) if recording and whole else None,
        )
        verbose = options.timing or options.print_compilation_time
        return Recorder(self.csv, results, self.redact, verbose=verbose)
