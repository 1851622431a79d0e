"""Test files of a PyTorch checkout, run against the pinned torch."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import BOOT, Record, Status

from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..envs import git
from ..gate.results import Place, Results
from ..support import commands
from ..support.console import notice
from ..support.errors import UsageError, unknown
from ..support.files import read_json
from . import launcher, machine
from .bench import blank_results, gate
from .recorder import Recorder
from .setting import Setting

_FILE_SECONDS = 6 * 3600


def run_tests(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    """A run's ``models`` are files under ``test/``, and its ``flags`` go to pytest."""
    options, files = planned.options, planned.run.models
    for name in options.only:
        if name not in files:
            raise unknown("test file", name, files, f"run {planned.name} (choose a run with --run)")
    settings = options.settings()
    environ = launcher.worker_environ(setting.env, settings, planned.run.env)
    _require(planned, setting, environ)
    tests = _checkout(options.checkout, setting) / "test"
    records = tuple(Record(name, Status.UNFINISHED) for name in options.only or files)
    recorder = Recorder(
        csv, replace(blank_results(planned, setting, place, environ), models=records)
    )
    for name in recorder.results.records:
        with tempfile.TemporaryDirectory() as scratch:
            result, log = Path(scratch, "result.json"), Path(scratch, "log.txt")
            shard = [str(place.shard), str(place.shards), str(result)]
            command = [
                str(setting.env.python),
                str(BOOT),
                "pytest",
                *shard,
                f"{name}.py",
                *planned.run.flags,
            ]
            notice(f"testing {name}, shard {place.shard} of {place.shards}")
            done = commands.capture(command, cwd=tests, env=environ, timeout=_FILE_SECONDS)
            log.write_text(done.stdout + done.stderr)
            status, cause, counts = Status.CRASHED, f"exited with status {done.returncode}", {}
            if not (tests / f"{name}.py").exists():
                status, cause = Status.MODEL_FAIL_TO_LOAD, f"the checkout has no test/{name}.py"
            elif result.exists() and not done.returncode:
                outcome = read_json(result)
                (status, cause), counts = _status(outcome), outcome["counts"]
            recorder.add(Record(name, status, cause, measurements=counts, log=str(log)))
    return gate(project, planned, recorder)


def _status(outcome: Mapping[str, Any]) -> tuple[Status, str]:
    counts, failures = outcome["counts"], outcome["failures"]
    if failures:
        return Status.FAIL_TO_RUN, f"{len(failures)} failed: {', '.join(failures[:5])}"
    if not counts.get("collected"):
        return Status.NO_SIGNAL, "no test was collected"
    if outcome["status"] not in (0, 5):
        return Status.FAIL_TO_RUN, f"pytest ended with status {outcome['status']}"
    if counts.get("in_shard") and not counts.get("passed"):
        return Status.NO_SIGNAL, "every test was skipped"
    return Status.PASS, ""


def _require(planned: PlannedRun, setting: Setting, environ: Mapping[str, str]) -> None:
    """A need is a module to import, or ``<device>:<count>``."""
    for need in planned.run.needs:
        device, _, count = need.partition(":")
        if count and machine.count(device, setting.env) < int(count):
            raise UsageError(
                f"these tests need {count} {device} devices, and this machine has fewer."
            )
        importing = [str(setting.env.python), "-c", "import sys; __import__(sys.argv[1])", need]
        if not count and commands.capture(importing, env=environ).returncode:
            raise UsageError(f"these tests need the module {need}. Pass a --python that has it.")
    if isa := planned.options.isa:
        try:
            commands.run([setting.env.python, BOOT, "isa", isa], env=environ)
        except commands.CommandFailed as error:
            raise UsageError(error.output.splitlines()[-1]) from None


def _checkout(given: str, setting: Setting) -> Path:
    if given:
        if not Path(given, "test").is_dir():
            raise UsageError(f"--checkout {given} has no test folder. Name a PyTorch checkout.")
        return Path(given).absolute()
    pin = setting.needs.pins["torch"]
    if not pin.commit:
        raise UsageError(
            "torch.txt pins no commit to take the tests from. Add it, or pass --checkout DIR."
        )
    try:
        return git.checkout(pin)
    except git.Unreachable as error:
        raise UsageError(
            f"these tests need PyTorch's sources, but {error}. Pass --checkout DIR."
        ) from None
