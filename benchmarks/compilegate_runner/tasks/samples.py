"""Checking many samples with one compile, and narrowing a failure to the samples that have it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from .. import devices
from ..compiling import Compiler
from ..judging.trial import Trial
from ..models import loading, samples
from ..models.samples import Sample
from ..probes.lab import Lab, Probe, Variant
from ..probes.running import run_probes
from ..processes.notes import FOLLOWED_BY, Note, follow_ups
from ..protocol import SAMPLE, TOGETHER, Model, Settings
from ..records import Record, Site, Status

_NUMBERS = "numbers"  # of the samples in a check, among its measurements


class _AsGiven(Probe):
    keeps_values = True


def run(
    model: Model,
    settings: Settings,
    record: Record,
    compiler: Compiler,
    progress: Callable[[Note], None],
) -> Record:
    """The record, with a check of the samples together, and one of each that may be at fault.

    Those that it has are not made again, so a new process goes on where a crashed one ended.
    """
    checker = _Checker(model, settings, compiler)
    given = loading.samples_of(model, settings)
    usable = [one for one in given if checker.is_usable(one)]
    if not usable and not record.counters:
        return record.failing(Status.NOT_APPLICABLE, "eager runs none of its samples in this mode")

    groups = {
        prefix + TOGETHER: group
        for prefix, dynamic in (("", False), ("dynamic ", True))
        if (group := [one for one in usable if one.dynamic is dynamic])
    }
    record = replace(record, measurements={**record.measurements, FOLLOWED_BY: list(groups)})

    def add(record: Record, name: str, group: Sequence[Sample]) -> Record:
        if name in (probe.name for probe in record.probes) or not devices.usable(settings.device):
            return record
        numbers = {_NUMBERS: [one.number for one in group]}
        every = {**numbers, FOLLOWED_BY: _names(group) if len(group) > 1 else []}
        progress(Note(record, Record(name, Status.UNFINISHED, measurements=every)))
        found = checker.check(group) if len(group) > 1 else checker.shrunk(group[0])
        suspects = _suspects(found, group)
        tally: dict[str, object] = {**numbers, FOLLOWED_BY: _names(suspects), "tried": len(group)}
        tally["dropped"] = len(given) - len(usable) if name == next(iter(groups)) else 0
        if model.source == "fused":  # the other counts change with the seed, and `ops` holds them
            found = replace(
                found, counters={"unique_graphs": found.counters.get("unique_graphs", 0)}
            )
        if name.endswith(TOGETHER) and model.source != "sample":
            record = _with_counts(record, found)
        causes = tuple(
            replace(cause, variant=cause.variant or _owner(cause.path, group))
            for cause in found.causes
        )
        return record.with_probe(Record(name, found.status, causes, measurements=tally))

    for together, group in groups.items():
        record = add(record, together, group)
        owed = follow_ups(*record.probes)
        for one, name in zip(group, _names(group), strict=True):
            record = add(record, name, [one]) if name in owed else record
    last = [probe for probe in record.probes if not probe.measurements.get(FOLLOWED_BY)]
    passed = model.source == "sample" or Status.PASS in (probe.status for probe in record.probes)
    if passed or not last or any(probe.status is not Status.NOT_APPLICABLE for probe in last):
        return record
    record = replace(record.without_probes(), probes=())
    if checker.graph_breaks:
        text = f"dynamo gives it to no backend: {checker.graph_breaks[0].reason}"
        return record.failing(Status.NOT_APPLICABLE, text)
    return record.failing(Status.NO_GRAPH, "no sample was compiled and compared")


def narrowed(model: Model, failure: Record) -> tuple[Model, Record]:
    """If it is a check of samples that failed, the model that has those alone, and its failure."""
    probe = next((one for one in failure.probes if one.name == failure.causes[0].probe), None)
    if not (probe and _NUMBERS in probe.measurements):
        return model, failure
    causes = tuple(replace(cause, probe="", variant="") for cause in probe.causes)
    model = replace(model, samples=tuple(probe.measurements[_NUMBERS]), probes=())
    return model, Record(failure.name, probe.status, causes)


class _Checker:
    def __init__(self, model: Model, settings: Settings, compiler: Compiler) -> None:
        self._model, self._settings, self._compiler = model, settings, compiler
        self.graph_breaks: list[Site] = []

    def is_usable(self, sample: Sample) -> bool:
        """Eager runs it, and in training gives it a gradient."""
        with suppress(Exception):
            return bool(self._trial([sample]).observe().gradients) or not self._settings.training
        return False

    def check(self, group: Sequence[Sample]) -> Record:
        trial = self._trial(group)
        lab = Lab(trial, self._compiler, None, lambda _: None)
        variant = Variant("", (trial.subject.inputs,) * self._settings.iterations, first=True)
        found = lab.compare(variant, _AsGiven(thorough=True))
        described = lab.described() or Record("", Status.PASS)
        self.graph_breaks += described.breaks
        if found is None or found.status is Status.NO_SIGNAL or described.status is Status.NO_GRAPH:
            is_wrong = found is not None and found.status is Status.FAIL_TO_RUN
            found = found if found and is_wrong else Record("", Status.NOT_APPLICABLE)
        elif found.status in (Status.PASS, Status.FAIL_ACCURACY):
            found = self._of_random_numbers(trial, found, alone=len(group) == 1)
        return replace(described, status=found.status, causes=found.causes)

    def shrunk(self, sample: Sample) -> Record:
        """A failure is named by the fewest parts that have it, so that its like are told as one."""
        found = self.check([sample])
        while found.causes and devices.usable(self._settings.device):
            simpler = ((one, self.check([one])) for one in sample.simpler() if self.is_usable(one))
            failing = next((pair for pair in simpler if pair[1].status is found.status), None)
            if failing is None:
                break
            sample, found = failing
        causes = tuple(replace(cause, variant=sample.recipe) for cause in found.causes)
        return replace(found, causes=causes)

    def _of_random_numbers(self, trial: Trial, exact: Record, *, alone: bool) -> Record:
        """A backend promises their moments, and need not draw what eager does."""
        if not trial.observe().drew_random_numbers:
            return exact
        if exact.causes and not alone:  # samples have no order, so any of them may draw first
            return Record("", Status.NOT_APPLICABLE)
        drew_others = any(c.role == "output" and c.kind == "value" for c in exact.causes)
        if exact.causes and not drew_others:
            return exact
        trial.model = replace(trial.model, probes=("random",))
        (moments,) = run_probes(trial, Record("", Status.PASS), self._compiler).probes
        causes = tuple(replace(cause, probe="", variant="") for cause in moments.causes)
        return (
            replace(moments, causes=causes)
            if moments.status is not Status.NOT_APPLICABLE
            else exact
        )

    def _trial(self, group: Sequence[Sample]) -> Trial:
        settings = replace(self._settings, dynamic="all") if group[0].dynamic else self._settings
        model = replace(self._model, fixed_batch=True)
        subject, settings = loading.placed(samples.subject_of(group), model, settings)
        return Trial(subject, model, settings, varies=False).of([subject.inputs])


def _names(group: Sequence[Sample]) -> list[str]:
    return [f"{SAMPLE}{one.number}" for one in group]


def _owner(path: str, group: Sequence[Sample]) -> str:
    """The sample that a tensor of several belongs to."""
    named = (one for one in group if len(group) > 1 and re.search(rf"\b{one.key}\b", path))
    return "".join(_names(list(named))[:1])


def _suspects(found: Record, group: Sequence[Sample]) -> list[Sample]:
    if len(group) > 1 and found.breaks:  # one sample's break may have left the others to eager
        return list(group)
    if len(group) == 1 or found.status is Status.PASS:
        return []
    # A loss sums up them all. What belongs to none, such as an exception, may be anyone's.
    owners = {_owner(cause.path, group) for cause in found.causes if cause.role != "loss"}
    return [one for one in group if not owners or owners & {"", *_names([one])}]


def _with_counts(record: Record, found: Record) -> Record:
    if not found.counters.get("unique_graphs"):
        return record
    counters = {name: record.counters.get(name, 0) + n for name, n in found.counters.items()}
    compiling = record.timings.get("compile", 0) + found.timings.get("compile", 0)
    breaks = tuple(dict.fromkeys((*record.breaks, *found.breaks)))
    return replace(record, counters=counters, breaks=breaks, timings={"compile": compiling})
