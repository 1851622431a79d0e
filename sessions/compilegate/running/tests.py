"""Test files under pytest in the pinned env: those of a PyTorch checkout, or a repository's own."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cloudpickle
import platformdirs

from compilegate_runner.protocol import BOOT, PytestJob
from compilegate_runner.records import Cause, Record, Status, how_it_ended

from ..catalog.plan import PlannedRun
from ..catalog.project import PACKAGE
from ..envs import git
from ..support import commands
from ..support.console import notice
from ..support.errors import NetworkError, ToolError, UsageError, unknown
from ..support.recordings import start_afresh
from . import machine
from .execution import Execution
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
            record, first_failure = _run_file(job, workspace.env.python, folder, environ, log)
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


_MOST_CRASHES = 10
_PYTEST_RAN = (0, 1, 5)  # all passed, some failed, and none was selected


def _run_file(
    job: PytestJob, python: Path, folder: Path, environ: Mapping[str, str], log: Path
) -> tuple[Record, str]:
    """The file's record, and the first test that failed. A crash does not stop the others."""
    command = [str(python), str(BOOT), "pytest", json.dumps(asdict(job))]
    started, crashes, trouble = time.monotonic(), {}, ""
    while True:
        code = commands.logged(command, log, cwd=folder, env=environ) or 0
        events = job.events()
        last = events[-1] if events else {}
        if "status" in last and not code:
            break
        if not last.get("test") or last["test"] in crashes:  # it ended outside any test
            trouble = how_it_ended(code)
            break
        late = time.time() - max(event.get("at", 0) for event in events) >= job.timeout
        crashes[last["test"]] = "timed out" if late else how_it_ended(code)
        if len(crashes) == _MOST_CRASHES:
            trouble = f"given up after {_MOST_CRASHES} crashes"
            break
    record, first_failure = _record(job.file.removesuffix(".py"), events, crashes, trouble)
    timings = {"total": time.monotonic() - started}
    return replace(record, timings=timings, log=str(log)), first_failure


def _record(
    name: str, events: Sequence[Mapping[str, Any]], crashes: Mapping[str, str], trouble: str
) -> tuple[Record, str]:
    reports = [event for event in events if "test" in event]
    failures = {event["test"]: event["cause"] for event in reports if event["outcome"] == "failed"}
    failures.update(crashes)
    collecting = failures.pop("", "")
    outcomes = {event["test"]: event["outcome"] for event in reports if event["test"]}
    ran = Counter({**outcomes, **dict.fromkeys(failures, "failed")}.values())
    found = next((event for event in events if "collected" in event), {})
    first = next(iter(failures), "")
    causes, broken = [], bool(trouble or crashes)
    if failures:
        named = f"{len(failures)} failed: {', '.join(list(failures)[:5])}"
        causes.append(
            Cause(named, "tests", measure="tests", error=len(failures), tests=(*failures,))
        )
    if trouble:
        causes.append(Cause(trouble))
    if collecting:
        causes.append(Cause(f"its tests cannot be collected: {collecting}"))
    elif not trouble and events[-1].get("status", 0) not in _PYTEST_RAN:
        causes.append(Cause(f"pytest ended with status {events[-1]['status']}"))
    if (left := found.get("in_shard", 0) - ran["passed"] - ran["skipped"] - ran["failed"]) > 0:
        text = f"pytest stopped before the last test: {left} did not run"
        causes.append(Cause(text, "stopped", measure="tests", error=left))
    status = Status.CRASHED if broken else Status.FAIL_TO_RUN if causes else Status.PASS
    if not causes and not found.get("collected"):
        status, causes = Status.NO_SIGNAL, [Cause("no test was collected")]
    elif not causes and outcomes and not ran["passed"]:
        status, causes = Status.NO_SIGNAL, [Cause("every test was skipped")]
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(ran.items()))
    notes = (tally or "no test ran", *(f"{test}: {failures[test]}" for test in list(failures)[:5]))
    return Record(name, status, tuple(causes), measurements={**found, **ran}, notes=notes), first
