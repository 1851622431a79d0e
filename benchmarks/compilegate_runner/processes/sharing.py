"""Sharing one model's probes between its worker and helpers on idle cores.

A helper hands over only what passes. So every failure is found by the model's own worker, in the
usual order, and a helper may crash, hang or be stopped at any moment.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..records import Record
from .notes import Note

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class SharedProbes:
    """``folder`` is the model's. A probe that has been taken has a file there."""

    folder: Path

    def taken(self) -> list[Path]:
        return list(self.folder.glob("*.taken"))

    @contextmanager
    def taking(self, probe: str) -> Iterator[bool]:
        """Says whether no other process has taken it."""
        with (self.folder / f"{probe}.taken").open("a") as claim:
            is_first = _lock(claim.fileno()) and not claim.tell()
            print(probe, file=claim, flush=True)
            try:
                yield is_first
            finally:
                fcntl.flock(claim, fcntl.LOCK_UN)  # which a forked compiler would keep

    def hand_over(self, passed: Record) -> None:
        Note(passed).write(self.folder / f"{passed.name}.passed")

    def passed(self, probe: str, still_waiting: Callable[[], None]) -> Record | None:
        """Takes it, or else waits until the helper that did has ended it."""
        with (self.folder / f"{probe}.taken").open("a") as claim:
            print(probe, file=claim, flush=True)
            while not _lock(claim.fileno()):
                still_waiting()
                time.sleep(_POLL_SECONDS)
        note = Note.read(self.folder / f"{probe}.passed")
        return note.record if note else None


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
