"""One test file under pytest, carried on past crashes, and its record."""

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
    """The file's record, and the first test that failed."""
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
        late = time.time() - max(each.get("at", 0) for each in events) >= job.timeout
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
    reports = [each for each in events if "test" in each]
    failures = {each["test"]: each["cause"] for each in reports if each["outcome"] == "failed"}
    failures.update(crashes)
    collecting = failures.pop("", "")
    outcomes = {each["test"]: each["outcome"] for each in reports if each["test"]}
    ran = Counter({**outcomes, **dict.fromkeys(failures, "failed")}.values())
    found = next((each for each in events if "collected" in each), {})
    first = next(iter(failures), "")
    if trouble or crashes:
        status, cause = Status.CRASHED, "; ".join(filter(None, [trouble, _named(failures)]))
    elif collecting:
        status, cause = Status.FAIL_TO_RUN, f"its tests cannot be collected: {collecting}"
    elif failures:
        status, cause = Status.FAIL_TO_RUN, _named(failures)
    elif events[-1]["status"] not in _PYTEST_RAN:
        status, cause = Status.FAIL_TO_RUN, f"pytest ended with status {events[-1]['status']}"
    elif not found.get("collected"):
        status, cause = Status.NO_SIGNAL, "no test was collected"
    elif ran["passed"] + ran["skipped"] < found["in_shard"]:
        status, cause = Status.FAIL_TO_RUN, "pytest stopped before the last test"
    elif outcomes and not ran["passed"]:
        status, cause = Status.NO_SIGNAL, "every test was skipped"
    else:
        status, cause = Status.PASS, ""
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(ran.items()))
    notes = (tally or "no test ran", *(f"{each}: {failures[each]}" for each in list(failures)[:5]))
    tests = Cause(cause, "tests", measure="tests", error=len(failures), tests=tuple(failures))
    causes = (tests if failures and not collecting else Cause(cause),) if cause else ()
    return Record(name, status, causes, measurements={**found, **ran}, notes=notes), first


def _named(failures: Mapping[str, str]) -> str:
    return f"{len(failures)} failed: {', '.join(list(failures)[:5])}" if failures else ""
