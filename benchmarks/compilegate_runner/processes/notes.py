"""The file in which a worker leaves its record, so that a crash in a probe loses nothing."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..drafts import draft_of
from ..records import Cause, Record, Status

# Among a probe's measurements: the further checks that are to say which of its parts failed.
FOLLOWED_BY = "followed_by"
_NARROW = 16  # times its bound


@dataclass(frozen=True)
class Note:
    """The record so far, what the running probe has found, and the variant that it has reached."""

    record: Record
    running: Record | None = None
    variant: str = ""

    def write(self, path: Path) -> None:
        with draft_of(path) as draft:
            draft.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> Note | None:
        if not path.exists():
            return None
        data = json.loads(path.read_text())
        running = data["running"] and Record.from_json(data["running"])
        return cls(Record.from_json(data["record"]), running, data["variant"])


def with_finding(probe: Record, found: Record, variant: str = "") -> Record:
    """A probe has the causes of all its variants, and the status of the first that fails."""
    causes = (replace(cause, variant=variant, status=found.status) for cause in found.causes)
    status = probe.status if probe.causes else found.status
    guards = probe.failed_guards or (found.failed_guards if found.causes else ())
    return replace(probe, status=status, causes=(*probe.causes, *causes), failed_guards=guards)


def follow_ups(*checks: Record) -> set[str]:
    return {name for check in checks for name in check.measurements.get(FOLLOWED_BY, ())}


def explained(record: Record) -> Record:
    """Without the failures of a probe that the checks after it have pinned on one of its parts."""
    done = {probe.name: probe for probe in record.probes}
    whole = record.without_probes()
    for probe in record.probes:
        parts = [done[name] for name in probe.measurements.get(FOLLOWED_BY, ()) if name in done]
        failed = {part.name for part in parts if part.causes}
        if parts and (failed or all(map(_is_narrow, probe.causes))):
            others = {part.name for part in parts} - failed
            causes = tuple(c for c in probe.causes if c.variant in others and not _is_narrow(c))
            probe = replace(probe, status=probe.status if causes else Status.PASS, causes=causes)
        whole = whole.with_probe(probe)
    return whole


def _is_narrow(cause: Cause) -> bool:
    """A gradient of zero is judged on the scale of the others, which in company are not its own."""
    return cause.role == "gradient" and (cause.error or math.inf) <= _NARROW * (cause.bound or 0)
