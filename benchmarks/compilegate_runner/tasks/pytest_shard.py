"""Run one shard of a test file under pytest, and count what happened."""

from __future__ import annotations

import json
import zlib
from collections import Counter
from pathlib import Path
from typing import Any


class _Shard:
    def __init__(self, shard: int, shards: int) -> None:
        self._shard, self._shards = shard, shards
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def pytest_collection_finish(self, session: Any) -> None:
        self.counts["collected"] = len(session.items)
        # By name, not by position: machines differ in the tests that they generate.
        session.items[:] = [
            item
            for item in session.items
            if zlib.crc32(item.nodeid.encode()) % self._shards == self._shard - 1
        ]
        self.counts["in_shard"] = len(session.items)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.failures.append(f"{report.nodeid} ({report.longreprtext.splitlines()[-1]})")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.failures.append(report.nodeid)
        if report.when == "call" or report.skipped:
            self.counts[report.outcome] += 1


def run(shard: int, shards: int, result: Path, arguments: list[str]) -> None:
    import pytest

    plugin = _Shard(shard, shards)
    status = pytest.main(["-p", "no:cacheprovider", *arguments], plugins=[plugin])
    outcome = {"status": int(status), "counts": plugin.counts, "failures": plugin.failures}
    result.write_text(json.dumps(outcome))
