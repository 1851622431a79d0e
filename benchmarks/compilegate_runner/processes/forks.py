"""Calling functions in forks of this process, a few at a time, since any of them may crash."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..drafts import draft_of
from . import starting
from .assignment import Assignment
from .pool import pause
from .starting import kill_group

Task = Callable[[Callable[[Any], None]], None]


@dataclass(frozen=True)
class Ended:
    """``said`` is the last value that the task reported before its process ended."""

    code: int
    said: Any
    log: str


@dataclass
class _Child:
    pid: int
    folder: Path
    code: int | None = None

    def running(self) -> bool:
        if self.code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.code = os.waitstatus_to_exitcode(ended[1])
        return self.code is None


@dataclass(frozen=True)
class Forks:
    """``prepare`` is called in each child, before its task."""

    scratch: str
    at_once: int
    private_fd: int
    prepare: Callable[[Assignment], None]

    def run(self, tasks: Iterable[Task], deadline: float) -> Generator[Ended, None, None]:
        """In order. It stops at the deadline, and kills what is left when it is closed."""
        waiting, children = iter(tasks), deque[_Child]()
        try:
            while time.monotonic() < deadline:
                if children and not children[0].running():
                    yield _ended(children.popleft())
                elif sum(child.running() for child in children) < self.at_once and (
                    task := next(waiting, None)
                ):
                    children.append(self._start(task))
                elif children:
                    pause()
                else:
                    return
        finally:
            for child in children:
                kill_group(child.pid)
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, 0)
                shutil.rmtree(child.folder, ignore_errors=True)

    def _start(self, task: Task) -> _Child:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        paths = (str(folder / name) for name in ("said", "log.txt", "cache"))

        def say(value: Any) -> None:
            with draft_of(folder / "said") as draft, draft.open("wb") as file:
                pickle.dump(value, file)

        def work(assignment: Assignment) -> None:
            self.prepare(assignment)
            task(say)

        result, log, cache = paths
        assignment = Assignment(
            None, result, log, cache, device=0, compile_threads=1, together=False
        )
        return _Child(starting.fork(work, assignment, self.private_fd), folder)


def _ended(child: _Child) -> Ended:
    kill_group(child.pid)
    said, log = child.folder / "said", child.folder / "log.txt"
    ended = Ended(
        child.code or 0,
        pickle.loads(said.read_bytes()) if said.exists() else None,
        log.read_text(errors="replace")[-4000:] if log.exists() else "",
    )
    shutil.rmtree(child.folder, ignore_errors=True)
    return ended
