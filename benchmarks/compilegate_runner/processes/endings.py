"""What the end of a worker's process means for its model, and what a new one must still do."""

from __future__ import annotations

from dataclasses import replace

from ..protocol import Job, Model
from ..records import Record, Status, how_it_ended
from .notes import Note, follow_ups, with_finding

JOINT = "kernels_built_together"
_OF_KERNELS = (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN, Status.CRASHED)


def record_of(name: str, note: Note | None, code: int, overran: float | None) -> Record:
    """A written result counts only if the process then ended well: heaps are checked late.

    ``overran`` is the time limit, if the process was stopped for that.
    """
    written = note.record if note else None
    if note and not note.running and code == 0 and overran is None:
        return note.record
    if overran is not None:
        status, cause = Status.TIMEOUT, f"no result within {overran:g} s"
    else:
        status, cause = Status.CRASHED, how_it_ended(code)
    if note and note.running:
        ended = Record("", status).failing(status, cause, "process")
        return note.record.with_probe(with_finding(note.running, ended, note.variant))
    if written is None:
        cause += " before it had a result" if code >= 0 else ""
        return Record(name, status).failing(status, cause, "process")
    reported = f"it had already reported {written.status}"
    return replace(written, notes=(*written.notes, reported)).failing(status, cause, "process")


def may_be_the_builds(job: Job, record: Record) -> bool:
    could = job.kernel_store and job.settings.uses_inductor and job.settings.device == "cpu"
    did = record.effects.get(JOINT, could) or (could and record.status is Status.CRASHED)
    return bool(did) and any(part.status in _OF_KERNELS for part in (record, *record.probes))


def has_probes_left(model: Model, record: Record, done_before: frozenset[str]) -> bool:
    """A probe may end its process, or leave the device unusable. A new one runs the rest."""
    done, owed = {probe.name for probe in record.probes}, follow_ups(record, *record.probes)
    has_enough = record.causes and model.stops_early
    if model.has_probes_after(record.without_probes().status) and not has_enough:
        owed.update(model.probes)
    return bool(done) and done != done_before and not done.issuperset(owed)


def without_failures(record: Record) -> Record | None:
    """A failure of ``steps`` may have taken the calls of the other probes."""
    kept = record.without_probes()
    failed = [probe.name for probe in record.probes if probe.status in _OF_KERNELS]
    for probe in record.probes:
        if probe.name not in failed and "steps" not in failed:
            kept = kept.with_probe(probe)
    return None if record.without_probes().causes else kept
