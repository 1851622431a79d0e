"""Running one file under pytest, and turning its journal into a record."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import BOOT, PytestJob
from compilegate_runner.records import Cause, Record, Status, how_it_ended

from ..support import commands

_MOST_CRASHES = 10
_PYTEST_RAN = (0, 1, 5)  # all passed, some failed, and none was selected


def run_file(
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
