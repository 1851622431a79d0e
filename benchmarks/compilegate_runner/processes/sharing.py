"""Sharing one model's work between its worker and helpers on idle cores.

A helper's probes count only if all of them passed and its process ended well. So every failure is
found by the model's own worker, in the usual order, and a helper may crash, hang or be stopped.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..records import Record, Status
from .notes import Note

MOST_HELPERS = 3  # of one model
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class SharedWork:
    """As the process of this ``name`` sees them. An offer is a file, and is taken by renaming."""

    folder: Path
    name: str

    def offer(self, work: Iterable[str]) -> None:
        for name in work:
            (self.folder / f"{name}.offered").touch()
        (self.folder / "since").touch()

    def seconds_on_offer(self) -> float:
        since = self.folder / "since"
        is_left = since.exists() and any(self.folder.glob("*.offered"))
        return time.time() - since.stat().st_mtime if is_left else 0.0

    def withdraw(self) -> None:
        for offer in self.folder.glob("*.offered"):
            offer.unlink(missing_ok=True)

    def take(self, work: str) -> bool:
        try:
            (self.folder / f"{work}.offered").rename(self.folder / f"{work}.{self.name}")
        except FileNotFoundError:
            return False
        return True

    def end(self, record: Record | None) -> None:
        """Says, for a helper whose process has ended, what it has done."""
        passed = record if record and not record.causes else Record("", Status.NOT_RUN)
        Note(passed).write(self.folder / f"{self.name}.ended")

    def helped_with(self, probe: str, still_waiting: Callable[[], None]) -> Record | None:
        """The record of the helper that took it, once that has ended. Or else it is taken now."""
        taken = [] if self.take(probe) else self.folder.glob(f"{probe}.helper*")
        for claim in taken:
            while not (note := Note.read(self.folder / f"{claim.suffix[1:]}.ended")):
                still_waiting()
                time.sleep(_POLL_SECONDS)
            return note.record
        return None
