"""Test files of a PyTorch checkout, run against the pinned torch."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from compilegate_runner.protocol import BOOT, PytestJob
from compilegate_runner.records import Status, how_it_ended

from ..catalog.plan import PlannedRun
from ..envs import git
from ..support import commands
from ..support.console import notice
from ..support.errors import NetworkError, UsageError, unknown
from . import machine
from .execution import Execution
from .pytest_file import run_file
from .recorder import Recorder
from .workspace import Workspace


def run_tests(run: Execution) -> Recorder:
    """A run's ``models`` are files under ``test/``, and its ``flags`` go to pytest."""
    _require(run.planned, run.workspace, run.environ)
    folder = _checkout(run.options.checkout, run.workspace) / "test"
    return run_files(run, folder, run.planned.run.models, run.environ)


def run_files(
    run: Execution, folder: Path, files: Sequence[str], environ: Mapping[str, str]
) -> Recorder:
    planned, options, place, workspace = run.planned, run.options, run.place, run.workspace
    chosen = _chosen(planned, files)
    recorder = run.recorder(chosen)
    for name, tests in chosen.items():
        if not (folder / f"{name}.py").exists():
            cause = f"the checkout has no test/{name}.py"
            recorder.add(recorder.results.records[name].failing(Status.MODEL_FAIL_TO_LOAD, cause))
            continue
        shard, shards = (1, 1) if tests else (place.shard, place.shards)
        notice(f"testing {name}, {', '.join(tests) or f'shard {shard} of {shards}'}")
        with tempfile.TemporaryDirectory() as scratch:
            journal, log = str(Path(scratch, "journal")), Path(scratch, "log.txt")
            job = PytestJob(
                f"{name}.py", tests, planned.run.flags, shard, shards, options.timeout, journal
            )
            record, first_failure = run_file(job, workspace.env.python, folder, environ, log)
            if first_failure:  # a replay then takes seconds, and works with any number of shards
                selector = {name: f"{name}::{first_failure}"}
                recorder.update(selectors={**recorder.results.selectors, **selector})
            recorder.add(record)
    return recorder


def _chosen(planned: PlannedRun, files: Sequence[str]) -> dict[str, list[str]]:
    """Each file to run, with the tests that ``--only file::test`` names in it, if any."""
    only = planned.options.only
    chosen: dict[str, list[str]] = {}
    for name, _, test in (each.partition("::") for each in only or files):
        if name not in files:
            raise unknown("test file", name, files, f"run {planned.name} (choose a run with --run)")
        chosen.setdefault(name, []).extend([test] if test and name not in only else [])
    return chosen


def _require(planned: PlannedRun, workspace: Workspace, environ: Mapping[str, str]) -> None:
    """A need is a module to import, or ``<device>:<count>``."""
    for need in planned.run.needs:
        device, _, count = need.partition(":")
        if count and machine.count(device, workspace.env) < int(count):
            raise UsageError(
                f"these tests need {count} {device} devices, and this machine has fewer."
            )
        importing = [str(workspace.env.python), "-c", "import sys; __import__(sys.argv[1])", need]
        if not count and commands.capture(importing, env=environ).returncode:
            raise UsageError(f"these tests need the module {need}. Pass a --python that has it.")
    if isa := planned.options.isa:
        done = commands.capture([workspace.env.python, BOOT, "isa", isa], env=environ)
        if done.returncode:
            ended = f"checking for {isa}: {how_it_ended(done.returncode)}"
            raise UsageError(done.stderr.strip().rpartition("\n")[2] or ended)


def _checkout(given: str, workspace: Workspace) -> Path:
    if given:
        if not Path(given, "test").is_dir():
            raise UsageError(f"--checkout {given} has no test folder. Name a PyTorch checkout.")
        return Path(given).absolute()
    pin = workspace.needs.pins["torch"]
    if not pin.commit:
        raise UsageError(
            "torch.txt pins no commit to take the tests from. Add it, or pass --checkout DIR."
        )
    try:
        return git.checkout(pin)
    except NetworkError as error:
        raise UsageError(
            f"these tests need PyTorch's sources, but {error}. Pass --checkout DIR."
        ) from None
