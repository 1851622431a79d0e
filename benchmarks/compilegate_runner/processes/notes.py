"""The file in which a worker leaves its record, so that a crash in a probe loses nothing."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..records import Record


@dataclass(frozen=True)
class Note:
    """The record so far, and the probe and variant that were running. At the end there are none."""

    record: Record
    probe: str = ""
    variant: str = ""

    def write(self, path: Path) -> None:
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(asdict(self)))
        unfinished.replace(path)

    @classmethod
    def read(cls, path: Path) -> Note | None:
        if not path.exists():
            return None
        data = json.loads(path.read_text())
        return cls(Record.from_json(data["record"]), data["probe"], data["variant"])
