"""A recorded subject runs as one model for each of its calls, and has one record for them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from compilegate_runner.protocol import Model
from compilegate_runner.records import Cause, Record, Status, Trait, all_operators
from compilegate_runner.watching.calls import COPY, Call

from ..catalog.suites import Entry
from ..gate.worse import times_off

_COPIES = 10  # of its tensors that a check holds, with the references
# These change when a test is added, so only a budget can hold them.
_UNSTEADY_COUNTS = {"calls_captured", "fallbacks_to_eager"}


class Subjects:
    def __init__(self, entries: Sequence[Entry], folder: Path, *, training: bool) -> None:
        self._training = training
        self._waiting: list[Model] = []
        self._models: dict[str, Model] = {}
        self._probes = {entry.model.name: entry.model.probes for entry in entries}
        self._budgets = {entry.model.name: entry.budgets for entry in entries}
        self._calls: dict[str, Call] = {}
        self._done: dict[str, dict[str, Record]] = {entry.model.name: {} for entry in entries}
        for entry in entries:
            probes = entry.model.probes  # they vary a call themselves, so only the first has them
            for number, call in enumerate(entry.calls, start=1):
                name, file = f"{call.subject} #{number}", folder / f"{call.stem}{COPY}"
                if training and call.without_gradients:
                    continue
                self._calls[name] = call
                if call.problem or not file.exists():
                    cause = Cause(call.problem or "its copy is gone")
                    lost = Record(name, Status.NOT_CHECKED, (cause,))
                    self._done[call.subject][name] = _of_call(lost, call)
                    continue
                model = replace(entry.model, name=name, target=str(file), probes=probes)
                model = replace(model, config={"module": call.module}, packages=(*call.packages,))
                gigabytes = 1 + _COPIES * file.stat().st_size / 1e9
                self._plan(replace(model, gigabytes=gigabytes))
                probes = ()
        self._expected = Counter(call.subject for call in self._calls.values())

    def merged(self, execute: Callable[[Sequence[Model]], Iterable[Record]]) -> Iterator[Record]:
        """Each subject's record, as soon as all its calls have theirs."""
        yield from filter(None, map(self._whole, self._done))
        while self._waiting:
            models, self._waiting = self._waiting, []
            for record in execute(models):
                call = self._calls[record.name]
                self._done[call.subject][record.name] = _of_call(record, call)
                yield from filter(None, [self._whole(call.subject)])

    def _plan(self, model: Model) -> None:
        self._models[model.name] = replace(model, seconds=1 + len(model.probes))
        self._waiting.append(self._models[model.name])

    def _whole(self, subject: str) -> Record | None:
        done = self._done[subject]
        if len(done) < self._expected[subject]:
            return None
        records = [done[name] for name in self._calls if name in done]
        checked = [record for record in records if record.status is not Status.NOT_CHECKED]
        probed = any(self._models[record.name].probes or record.causes for record in checked)
        if self._probes[subject] and checked and not probed:  # its first call was of no use
            del done[checked[0].name]
            self._plan(replace(self._models[checked[0].name], probes=self._probes[subject]))
            return None
        whole = _merge(subject, records, self._budgets[subject])
        if self._training and checked and not whole.measurements["gradients"]:
            return replace(whole, caveats=(*whole.caveats, "eager gives it no gradient to compare"))
        return whole


def _of_call(record: Record, call: Call) -> Record:
    """What no compiler is to blame for is no failure here: the user did not write it for us."""
    status, probes = record.without_probes().status, record.probes
    record = record.without_probes()
    causes = tuple(replace(cause, called_by=call.test) for cause in record.causes)
    blameless = status.has(Trait.UNCOMPILED) and not status.has(Trait.INFRASTRUCTURE)
    status = Status.NOT_CHECKED if blameless or status is Status.NO_GRAPH else status
    measurements = {**record.measurements, "test": call.test}
    probes = tuple(_of_call(_as_an_example(probe), call) for probe in probes)
    return replace(record, status=status, causes=causes, probes=probes, measurements=measurements)


def _as_an_example(probe: Record) -> Record:
    """A blind variant must not hide a later one that is wrong."""
    causes = [replace(cause, probe="") for cause in probe.causes]
    wrong = tuple(cause for cause in causes if cause.status != Status.NO_SIGNAL)
    status = Status(wrong[0].status or probe.status) if wrong else probe.status
    return replace(probe, status=status, causes=wrong or tuple(causes))


def _merge(subject: str, records: Sequence[Record], budgets: Mapping[str, int]) -> Record:
    checked = [record for record in records if record.status is not Status.NOT_CHECKED]
    failed = [r for r in checked if r.causes or any(probe.causes for probe in r.probes)]
    first = (failed or checked or records)[0]
    breaks = tuple(dict.fromkeys(site for record in records for site in record.breaks))
    counters = {name: _most(name, records) for r in records for name in r.counters}
    unheld = _UNSTEADY_COUNTS - budgets.keys()
    counters = {name: n for name, n in counters.items() if name not in unheld}
    places = len({site.place for site in breaks})
    counters.update({"breaks": max(places, counters["breaks"])} if counters else {})
    unchecked = (record for record in records if checked and record not in checked)
    caveats = [caveat for record in checked for caveat in record.caveats]
    caveats += (f"one of its calls was not checked: {record.cause}" for record in unchecked)
    measurements = {
        "calls": len(records),
        "checked": len(checked),
        "tests": sorted({record.measurements["test"] for record in checked}),
        "classes": sorted({name for r in checked for name in r.measurements.get("classes", ())}),
        "gradients": any(record.measurements.get("gradients") for record in checked),
        "backend": first.measurements.get("backend", ""),
    }
    example = _together(subject, checked or records)
    whole = replace(
        first,
        name=subject,
        status=example.status,
        causes=example.causes,
        counters=counters,
        breaks=breaks,
        caveats=tuple(dict.fromkeys(caveats)),
        probes=(),
        effects={**first.effects, **all_operators(*(one.effects for one in checked))},
        timings={key: sum(r.timings.get(key, 0) for r in records) for key in first.timings},
        measurements=measurements,
    )
    probes = [probe for record in checked for probe in record.probes]
    merged = (
        _together(name, [probe for probe in probes if probe.name == name])
        for name in dict.fromkeys(probe.name for probe in probes)
    )
    for probe in sorted(merged, key=lambda probe: probe.status is Status.NOT_CHECKED):
        whole = whole.with_probe(probe)
    return whole


def _most(counter: str, records: Sequence[Record]) -> int:
    return max(record.counters.get(counter, 0) for record in records)


def _together(name: str, records: Sequence[Record]) -> Record:
    """The same check of several calls. A failure comes first, and then a call that was blind."""
    order = {Status.NOT_CHECKED: 1, Status.PASS: 2, Status.NOT_APPLICABLE: 3}
    first = min(order.get(record.status, 0) for record in records)
    alike = [record for record in records if order.get(record.status, 0) == first]
    tally = {key: sum(r.measurements.get(key, 0) for r in records) for key in ("tried", "dropped")}
    causes: dict[object, Cause] = {}
    for record in alike:
        for cause in record.causes:
            same = cause.kind, cause.tensor, cause.exception, cause.place, cause.called_by
            if same not in causes or times_off(cause) > times_off(causes[same]):
                causes[same] = replace(cause, status=cause.status or record.status)
    guards = next(filter(None, (record.failed_guards for record in alike)), ())
    return Record(
        name, alike[0].status, (*causes.values(),), failed_guards=guards, measurements=tally
    )
