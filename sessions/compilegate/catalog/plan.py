"""A session's plan: its runs, each with its options and models. Planning installs nothing."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import EXPORTERS, RECORDED

from ..options.derived import settings_of, spell
from ..options.table import MODES, Dtype, Mode, Options, Role
from ..support.errors import UsageError, unknown
from ..support.files import shown
from ..support.recordings import recording_folder
from ..support.secrets import redact_variables
from ..upstream.dashboard import NIGHTLY_TAG, dashboard_runs
from ..upstream.spellings import ACCURACY, compile_options
from ..upstream.target_files import read_upstream_targets
from .configs import Config, Run
from .pin_sets import pin_sets
from .project import Project
from .recordings import Recording, read_recording, suite_of
from .selection import AllSkipped, EmptySelection, Selection, select, without_the_empty
from .suites import Suite


@dataclass(frozen=True)
class PlannedRun:
    """``requirements`` are those that the config adds to the suite's."""

    run: Run
    suite: Suite
    selection: Selection | None
    requirements: tuple[str, ...] = ()
    recording: Recording | None = None  # which it checks, or else makes

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def options(self) -> Options:
        return self.run.options

    @property
    def csv_name(self) -> str:
        """Where upstream's own output is JSON, our pair of files must not take its name."""
        is_json = self.run.output.lower().endswith(".json")
        return f"{self.name}_record.csv" if is_json else self.run.output

    @property
    def models(self) -> list[str]:
        return [entry.model.name for entry in self.selection.entries] if self.selection else []

    @property
    def unmatched(self) -> tuple[str, ...]:
        """The rows of its batch sizes that name no model."""
        return self.selection.unmatched if self.selection else ()

    @property
    def command(self) -> tuple[str, ...]:
        """What would make this run outside its session."""
        if self.selection is None:
            return (self.run.tool, *self.run.flags)
        assigned = [f"{name}={value}" for name, value in redact_variables(self.run.env).items()]
        flags = spell(self.options.without("run", "dashboard_tag", "checkout", "targets"))
        start = ["env", *assigned] if assigned else []
        return (*start, "compilegate", "bench", self.suite.name, *flags)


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
    if config.row.watch is None:
        planned = tuple(_plan_runs(project, config, chosen, user))
    else:
        planned = tuple(_plan_watching(project, config, shard, runs[0], chosen, user))
    return Plan(config, shard, planned, tuple(notices), _overrides(project, config, shard, user))


def _plan_runs(
    project: Project, config: Config, runs: list[Run], user: Options
) -> list[PlannedRun]:
    """A run that flags or skips leave without a model is left out, unless all are."""
    return without_the_empty(
        runs,
        lambda run: _plan_run(project, config, run, _as_for(run, config, user)),
        is_meant=lambda error: user.narrowed or isinstance(error, AllSkipped),
    )


def _as_for(run: Run, config: Config, user: Options) -> Options:
    """Where runs list their models, the name of such a model is meant only for its own runs."""
    others = config.listed_models.difference(run.options.only) if run.options.only else set()
    own: dict[str, Any] = {
        key: tuple(name for name in getattr(user, key) if name not in others)
        for key in user.keeping("only", "exclude_exact").chosen
    }
    if user.only and not own["only"]:
        raise EmptySelection("the models of --only are in other runs. Choose another run or shard.")
    return user | Options(**own)


def _plan_watching(
    project: Project, config: Config, shard: int, tests: Run, chosen: list[Run], user: Options
) -> Iterator[PlannedRun]:
    """The tests make the recording that the other runs check. A replay takes the last one."""
    name = "-".join(filter(None, [config.session(shard), project.relative(user.pins)]))
    folder = Path(user.recording or recording_folder(project.root, name))
    recording, checks = read_recording(folder), [run for run in chosen if run is not tests]
    if not checks:
        yield _plan_run(project, config, tests, user)
    elif not (user.recording or (user.narrowed and recording.calls)):
        planned = _plan_run(project, config, tests, user.without("only"))
        yield replace(planned, recording=recording)
        for run in checks:
            options = run.options | user | Options(recording=shown(folder))
            later = replace(run, options=options)
            yield PlannedRun(later, planned.suite, Selection((), {}, True), planned.requirements)
    else:
        for run in checks:
            yield _plan_run(project, config, run, user | Options(recording=shown(folder)))


def with_dashboard_tag(config: Config, user: Options) -> Options:
    if config.kind == "dashboard" and "DASHBOARD_TAG" in os.environ:
        return Options(dashboard_tag=os.environ["DASHBOARD_TAG"]) | user
    return user


def _runs(
    project: Project, config: Config, shard: int, user: Options
) -> tuple[list[Run], list[str]]:
    report_name = project.suite(config.row.suite).report_name
    runs, notices = runs_of(config, shard, report_name, user)
    part = Options(total_partitions=config.shards, partition_id=shard - 1)

    def complete(run: Run) -> Run:
        # A run that belongs to one shard covers its whole suite there.
        whole = run.shard is not None or run.tool == "cachebench" or config.kind == "bench"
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
    return config.kind in ("accuracy", "bench") or not user.differing_from(run.options).chose(
        *picking
    )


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
    settings_of(options)  # options that cannot work together are refused before any work
    return with_models(PlannedRun(run, suite, None, config.row.requirements), user)


def with_models(planned: PlannedRun, user: Options) -> PlannedRun:
    suite, options, recording = planned.suite, planned.options, None
    if suite.name == RECORDED:
        recording = read_recording(Path(options.recording)) if options.recording else None
        if not (recording and recording.calls):
            raise UsageError(
                f"no call is recorded in {options.recording or 'a folder that --recording names'}. "
                "Run `pytest --compilegate=PACKAGE`, or `compilegate watch`."
            )
        if not (suite := suite_of(suite, recording, options)).entries:
            raise EmptySelection(
                f"no call was recorded on {options.device}. Pass another --device."
            )
    elif options.recording:
        raise UsageError(f"--recording is for the suite {RECORDED}. Name that suite.")
    selection = select(suite, options, force_probes=user.chose("probes"))
    return replace(planned, selection=selection, recording=recording)


def _overrides(project: Project, config: Config, shard: int, user: Options) -> tuple[str, ...]:
    checked = Options() if config.kind == "bench" else user.having(Role.CHECKS)
    if project.relative(user.pins) in pin_sets(project, config):
        checked = checked.without("pins")
    if user.baselines and checked.chosen:
        checked |= Options(baselines=os.path.abspath(user.baselines))
    own = _runs(project, config, shard, Options())[0] if checked.chosen else []
    differing = {name for run in own for name in checked.differing_from(run.options).chosen}
    return tuple(shlex.join(spell(user.keeping(n))) for n in user.chosen if n in differing)


# The keys that become a run's options in a place of their own, as upstream orders its flags.
_PLACED = ("backend", "device", "dtype", "dynamic_batch_only", "freezing", "compile_mode")


def runs_of(
    config: Config, shard: int, report_name: str, user: Options
) -> tuple[list[Run], list[str]]:
    """The runs, and notices about what was left out."""
    if config.kind == "bench":
        timed = "_performance" if user.task == "performance" else ""
        output = Path(user.output).name or f"{user.mode}_{report_name}{timed}.csv"
        return [Run(output, config.row.suite, config.options)], []
    if config.kind == "dashboard":
        tag = NIGHTLY_TAG if user.dashboard_tag is None else user.dashboard_tag
        return _dashboard_runs(config, report_name, tag)
    if config.kind == "explicit":
        # `nox -s ci` may ask for fewer shards than the table has, and must still cover every run.
        runs = [run for run in config.runs if ((run.shard or shard) - shard) % config.shards == 0]
        return [_listed_run(config, run) for run in runs], []
    return [_accuracy_run(config, mode, report_name) for mode in _modes(config)], []


def _listed_run(config: Config, run: Run) -> Run:
    if run.tool == "cachebench":  # upstream's script has no choice of backend
        return replace(run, options=config.options.without("backend") | run.options)
    own = run.options.add_to(config.added) if run.tool == "bench" else run.options
    return replace(run, options=config.options | own)


def _modes(config: Config) -> tuple[Mode, ...]:
    options = config.options
    inference_only = (
        options.device == "cpu"
        or options.backend in EXPORTERS
        or options.compile_mode == "max-autotune"
        or options.freezing
    )
    return config.row.modes or (MODES[:1] if inference_only else MODES)


def _accuracy_run(config: Config, mode: Mode, report_name: str) -> Run:
    own = config.options
    on_accelerator: Dtype = "amp" if mode == "training" else "bfloat16"
    dtype = own.dtype if own.chose("dtype") or own.device == "cpu" else on_accelerator
    options = ACCURACY | Options(backend=own.backend) | compile_options(own)
    options |= Options(device=own.device, mode=mode, dtype=dtype)
    options |= Options(freezing=own.freezing and mode == "inference")
    return _generated(config, f"{mode}_{report_name}.csv", options, list(spell(options)))


def _dashboard_runs(config: Config, report_name: str, tag: str) -> tuple[list[Run], list[str]]:
    label = config.row.label or config.options.device
    runs, notices = dashboard_runs(tag, config.options, config.row.modes, report_name, label)
    if not runs:
        raise UsageError(
            f"DASHBOARD_TAG {tag!r} selects nothing for {config.name}. "
            "Turn on training or inference, and a setting that applies, such as default."
        )
    return [
        replace(
            _generated(config, run.output, run.options, run.flags()),
            env={**config.row.env, **run.variant.env},
            variant=run.variant.name,
        )
        for run in runs
    ], notices


def _generated(config: Config, output: str, options: Options, flags: list[str]) -> Run:
    options |= config.options.without(*_PLACED) | config.added
    if not (config.options | config.added).chose("dtype"):
        options |= Options(keep_dtypes=True)
    return Run(output, config.row.suite, options, (*flags, *config.row.flags), config.row.env)
