"""Starting the runner, following its progress, and making sure that nothing of it is left."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from compilegate_runner.processes.starting import kill_group
from compilegate_runner.protocol import BOOT, Job

from ..support.files import write_json


def can_fork() -> bool:
    """macOS has fork, but its system libraries abort in a child that uses them."""
    return sys.platform == "linux"


@contextmanager
def launch(
    python: Path, job: Job, environ: Mapping[str, str]
) -> Iterator[Iterator[dict[str, Any]]]:
    """The runner stops when its standard input closes, so it notices even a ``kill -9`` of us."""
    scratch = Path(job.scratch)
    write_json(scratch / "job.json", asdict(job))
    with (scratch / "runner.log").open("a") as log:
        process = subprocess.Popen(
            [python, "-u", BOOT, "serve", scratch / "job.json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environ,
            start_new_session=True,
        )
    workers: dict[int | None, list[int]] = {}

    def events() -> Iterator[dict[str, Any]]:
        assert process.stdout is not None
        indices = {model.name: index for index, model in enumerate(job.models)}
        for line in process.stdout:
            if not line.startswith(b'{"event"'):  # printed by a start-up hook of the interpreter
                continue
            event = json.loads(line)
            if event["event"] == "started":
                workers.setdefault(event["model"], []).append(event["pid"])
            elif "record" in event:
                ended = indices[event["record"]["name"]] if event["event"] == "finished" else None
                workers.pop(ended, None)
            yield event

    with process:
        try:
            yield events()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            for pid in (process.pid, *chain(*workers.values())):
                kill_group(pid)


class Progress:
    """How far a run has come, and how long it may yet take."""

    def __init__(self, job: Job) -> None:
        self._usual = {model.name: job.usual_seconds(model) or 1.0 for model in job.models}
        self._started: dict[str, float] = {}
        self._took: dict[str, float] = {}

    def started(self, name: str) -> None:
        self._started = {name: time.monotonic(), **self._started}

    def finished(self, name: str) -> None:
        self._took = {**self._took, name: time.monotonic() - self._started.get(name, 0.0)}

    def __str__(self) -> str:
        """It is called from another thread, which is why the tables are replaced, not changed."""
        started, took, now = self._started, self._took, time.monotonic()
        running = [name for name in started if name not in took]
        text = f"{len(took)} of {len(self._usual)} done"
        if took and running:
            pace = sum(took.values()) / sum(self._usual[name] for name in took)
            left = [
                max(1.0, pace * usual - (now - started.get(name, now)))
                for name, usual in self._usual.items()
                if name not in took
            ]
            text += f", about {max(*left, sum(left) / len(running)):.0f} s left"
        return f"{text}; running {', '.join(running)}" if running else f"{text}; starting torch"
