"""How far a run has come, and how long it may yet take."""

from __future__ import annotations

import time

from compilegate_runner.protocol import Job


class Progress:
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
