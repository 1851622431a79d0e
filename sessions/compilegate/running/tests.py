"""Test files under pytest in the pinned env: those of a PyTorch checkout, or a repository's own."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cloudpickle
import platformdirs

from compilegate_runner.protocol import BOOT, PytestJob
from compilegate_runner.records import Status, how_it_ended

from ..catalog.plan import PlannedRun
from ..catalog.project import PACKAGE
from ..envs import git
from ..support import commands
from ..support.console import notice
from ..support.errors import NetworkError, ToolError, UsageError, unknown
from ..support.recordings import start_afresh
from . import machine
from .execution import Execution
from .pytest_file import run_file
from .recorder import Recorder
from .workspace import Workspace


def run_tests(run: Execution) -> Recorder:
    """A run's ``models`` are files under ``test/``, and its ``flags`` go to pytest."""
    _require(run.planned, run.workspace, run.environ)
    folder = _checkout(run.options.checkout, run.workspace) / "test"
    return _run_files(run, folder, run.planned.run.models, run.environ)


def _run_files(
    run: Execution, folder: Path, files: Sequence[str], environ: Mapping[str, str]
) -> Recorder:
    planned, options, place, workspace = run.planned, run.options, run.place, run.workspace
    chosen = _chosen(planned, files)
    recorder = run.recorder(chosen)
    for name, tests in chosen.items():
        file = name if planned.run.tool == "pytest" and (folder / name).is_dir() else f"{name}.py"
        if not (folder / file).exists():
            cause = f"the checkout has no test/{name}.py"
            recorder.add(recorder.results.records[name].failing(Status.MODEL_FAIL_TO_LOAD, cause))
            continue
        shard, shards = (1, 1) if tests or planned.recording else (place.shard, place.shards)
        notice(f"testing {name}, {', '.join(tests) or f'shard {shard} of {shards}'}")
        with tempfile.TemporaryDirectory() as scratch:
            journal, log = str(Path(scratch, "journal")), Path(scratch, "log.txt")
            job = PytestJob(file, tests, planned.run.flags, shard, shards, options.timeout, journal)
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
    for name, _, test in (word.partition("::") for word in only or files):
        if name not in files:
            raise unknown("test file", name, files, f"run {planned.name} (choose a run with --run)")
        chosen.setdefault(name, []).extend([test] if test and name not in only else [])
    return chosen


def _require(planned: PlannedRun, workspace: Workspace, environ: Mapping[str, str]) -> None:
    """A need is a module to import, or ``<device>:<count>``."""
    for need in planned.run.needs:
        device, _, count = need.partition(":")
        if count and machine.count(device, workspace.env) < int(count):
            raise ToolError(
                f"these tests need {count} {device} devices, and this machine has fewer."
            )
        importing = [str(workspace.env.python), "-c", "import sys; __import__(sys.argv[1])", need]
        if not count and commands.capture(importing, env=environ).returncode:
            raise UsageError(f"these tests need the module {need}. Pass a --python that has it.")
    if isa := planned.options.isa:
        done = commands.capture([workspace.env.python, BOOT, "isa", isa], env=environ)
        if done.returncode:
            ended = f"checking for {isa}: {how_it_ended(done.returncode)}"
            raise ToolError(done.stderr.strip().rpartition("\n")[2] or ended)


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
        raise NetworkError(
            f"these tests need PyTorch's sources, but {error}. Pass --checkout DIR."
        ) from None


def run_own_tests(run: Execution) -> Recorder:
    root = run.project.root
    given, watch = run.planned.run.models, run.request.config.row.watch
    files = [file for name in given for file in _test_files(root / name)]
    if watch is not None:  # one process for each folder, since a library has hundreds of files
        files = [root / name for name in given]
    names = [str(file.relative_to(root)).removesuffix(".py") for file in files]
    if recording := run.planned.recording:
        start_afresh(recording.folder)
        plugin = ["-p", f"{PACKAGE.name}.pytest_plugin", f"--compilegate={','.join(watch or ())}"]
        flags = (*run.planned.run.flags, *plugin, f"--compilegate-record={recording.folder}")
        run = replace(run, planned=replace(run.planned, run=replace(run.planned.run, flags=flags)))
    with importable() as packages:
        path = os.pathsep.join([packages, str(root / "src")])
        return _run_files(run, root, names, {**run.environ, "PYTHONPATH": path})


@contextmanager
def importable() -> Iterator[str]:
    """A folder of links to what the assertion needs: their own folder would shadow pinned ones."""
    with tempfile.TemporaryDirectory() as links:
        needed = (Path(module.__path__[0]) for module in (cloudpickle, platformdirs))
        for package in (PACKAGE, BOOT.parent, *needed):
            Path(links, package.name).symlink_to(package)
        yield links


def _test_files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else [*path.rglob("test_*.py"), *path.rglob("*_test.py")]
    if not found:
        raise UsageError(f"{path} is no test file, and holds none. Correct the `pytest` key.")
    return sorted(set(found))
