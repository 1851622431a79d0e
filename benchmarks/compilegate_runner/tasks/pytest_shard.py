"""Run one shard of a test file under pytest, noting each test in a journal as it goes.

The journal outlives a crash, so it names the test that caused one, and the next process goes on
from there.
"""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import time
import zlib
from collections.abc import Collection
from typing import Any

from ..protocol import PytestJob


class _Shard:
    def __init__(self, job: PytestJob, done: Collection[str]) -> None:
        self._job, self._done = job, done
        self._stderr = os.dup(2)  # before pytest captures it
        self._pid = os.getpid()
        self._watch()

    def note(self, **event: Any) -> None:
        if os.getpid() == self._pid:  # a test may fork
            with open(self._job.journal, "a") as journal:
                print(json.dumps(event), file=journal)

    def _name(self, nodeid: str) -> str:
        """Within a folder, a test's name has its file."""
        return nodeid.partition("::")[2] if self._job.file.endswith(".py") else nodeid

    def _watch(self) -> None:
        faulthandler.dump_traceback_later(self._job.timeout, file=self._stderr, exit=True)

    def pytest_collection_finish(self, session: Any) -> None:
        # By name, not by position: machines differ in the tests that they generate.
        ours = [
            item
            for item in session.items
            if zlib.crc32(item.nodeid.encode()) % self._job.shards == self._job.shard - 1
        ]
        self.note(collected=len(session.items), in_shard=len(ours))
        session.items[:] = [item for item in ours if self._name(item.nodeid) not in self._done]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.note(test="", outcome="failed", cause=_cause(report))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.note(test=self._name(nodeid), outcome="started", at=time.time())
        self._watch()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.note(test=self._name(report.nodeid), outcome="failed", cause=_cause(report))
        elif report.when == "call" or report.skipped:
            self.note(test=self._name(report.nodeid), outcome=report.outcome)


def _cause(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines()[:1] if crash else report.longreprtext.splitlines()[-1:]
    return "".join(lines).removeprefix("E ").strip()[:200]


def run(job: PytestJob) -> None:
    import pytest

    # PyTorch's helpers take the test file to be the main script: they parse its arguments, and
    # look beside it for the lists of tests that are known to fail when compiled.
    sys.argv[:] = [job.file]
    sys.modules["__main__"].__file__ = os.path.abspath(job.file)
    sys.path.insert(0, os.getcwd())  # test files import their neighbours
    plugin = _Shard(job, {each.get("test", "") for each in job.events()})
    start = f"{job.file}::" if job.file.endswith(".py") else ""
    chosen = [start + name for name in job.tests] or [job.file]
    status = pytest.main(["-p", "no:cacheprovider", *chosen, *job.flags], plugins=[plugin])
    plugin.note(status=int(status))
