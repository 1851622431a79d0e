"""Running a model's probes, one after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from .. import devices
from ..compiling import Compiled, Compiler
from ..failures import failing_as
from ..judging.trial import Trial
from ..processes.notes import Note, with_finding
from ..processes.sharing import SharedWork
from ..protocol import EXPORTERS
from ..records import ModelFailure, Record, Status, all_operators
from .calls import Dropout, Scalars, Steps
from .hidden import Gradients, Weights
from .lab import Lab, Probe, Variant, make_room
from .layers import Layers
from .randomness import Random
from .shapes import Layouts, Metadata, Overlap, Sizes
from .values import Dtypes, Errors, Values

_PROBES: Mapping[str, type[Probe]] = MappingProxyType(
    {
        kind.__name__.lower(): kind
        for kind in (
            *(Metadata, Steps, Values, Errors, Sizes, Layouts),
            *(Scalars, Overlap, Gradients, Weights, Dtypes, Dropout, Random, Layers),
        )
    }
)
_IN_ONE_COMPILE = (Metadata, Steps, Values, Errors)  # whose calls add up, and may wear it out
_STEPS = "steps"
_WRONG = (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN)


def run_probes(
    trial: Trial,
    record: Record,
    compiler: Compiler,
    compiled: Compiled | None = None,
    progress: Callable[[Note], None] = lambda _: None,
    shared: SharedWork | None = None,
) -> Record:
    """The record, with each probe that it lacks. ``progress`` hears before anything can crash.

    It stops early if the device has been left unusable.
    """
    probing = _Probing(trial, record, compiler, compiled, progress)
    for name in trial.model.probes:
        if name not in (probe.name for probe in probing.record.probes):
            if not (shared and probing.take_over(name, shared)):
                probing.run(name)
            if probing.must_stop(probing.record):
                break
    return probing.record


def probes_to_share(trial: Trial) -> list[str]:
    """The first that builds on the example's compile stays with the worker that has it."""
    apart = [name for name in trial.model.probes if _PROBES[name] not in _IN_ONE_COMPILE]
    return apart if apart and _PROBES[apart[0]] is Layers else apart[1:]


def help_with_probes(
    trial: Trial, compiler: Compiler, progress: Callable[[Note], None], shared: SharedWork
) -> Record:
    """From the last to the first, until a variant fails."""
    trial.model = replace(trial.model, stops_early=True)
    probing = _Probing(trial, Record(trial.model.name, Status.PASS), compiler, None, progress)
    for name in reversed(trial.model.probes):
        if not probing.record.causes and shared.take(name):
            probing.run(name)
    return probing.record


class _Probing:
    def __init__(
        self,
        trial: Trial,
        record: Record,
        compiler: Compiler,
        compiled: Compiled | None,
        progress: Callable[[Note], None],
    ) -> None:
        self.record = record
        self._trial, self._progress = trial, progress
        self._running = Record("", Status.NOT_APPLICABLE)
        cases = trial.subject.each_case() if trial.subject.has_example else []
        self._labs = {
            prefix: Lab(
                trial.of([case.inputs], case), compiler, compiled, partial(self._say, prefix)
            )
            for number, case in enumerate(cases, start=1)
            for prefix in [f"case {number}, " if len(cases) > 1 else ""]
        }

    def run(self, name: str) -> None:
        probe = _PROBES[name](thorough=name in self._trial.model.thorough)
        tally = {"tried": 0, "dropped": 0}
        self._running = Record(name, Status.NOT_APPLICABLE, measurements=tally)
        self._say("", "")
        try:
            with failing_as(Status.INFRA_ERROR):
                make_room(sum(tensor.numel() for tensor in self._trial.tensors().values()))
                devices.release_memory(self._trial.settings.device)
                if not (probe.needs_recompiling and self._trial.settings.backend in EXPORTERS):
                    for prefix, lab in self._labs.items():
                        self._try_variants(probe, lab, prefix, tally)
        except ModelFailure as failure:
            self._running = with_finding(self._running, failure.record(name))
        self.record = self.record.with_probe(self._running)

    def take_over(self, name: str, shared: SharedWork) -> bool:
        """A helper knows nothing of what has failed here, and so its pass may not hold then."""
        if self.record.causes:
            shared.withdraw()
            return False
        self._running = Record(name, Status.NOT_APPLICABLE)
        helped = shared.helped_with(name, lambda: self._say("", ""))
        if not (helped and helped.probes):
            return False
        effects = {**self.record.effects, **all_operators(self.record.effects, helped.effects)}
        passed = next(probe for probe in helped.probes if probe.name == name)
        self.record = replace(self.record, effects=effects).with_probe(passed)
        return True

    def must_stop(self, record: Record) -> bool:
        enough = record.causes and self._trial.model.stops_early
        return bool(enough) or not devices.usable(self._trial.settings.device)

    def _say(self, prefix: str, variant: str) -> None:
        self._progress(Note(self.record, self._running, prefix + variant))

    def _try_variants(self, probe: Probe, lab: Lab, prefix: str, tally: dict[str, int]) -> None:
        if len(self._labs) > 1 or not lab.calls:  # the compiler has been used for something else
            lab.forget()
        with closing(probe.variants(lab)) as variants:
            for variant in variants:
                if self.must_stop(self._running):
                    break
                found = self._check(probe, lab, variant)
                tally["tried" if found else "dropped"] += 1
                if found:
                    self._running = with_finding(self._running, found, prefix + variant.name)

    def _check(self, probe: Probe, lab: Lab, variant: Variant) -> Record | None:
        """A failure that comes from the number of calls so far belongs to ``steps``."""
        if self.record.without_probes().causes:  # then the example says nothing of wear
            return probe.check(lab, variant)
        steps = next((done for done in self.record.probes if done.name == _STEPS), None)
        wears_out = steps is not None and steps.status in (*_WRONG, Status.CRASHED, Status.TIMEOUT)
        if wears_out:
            lab.forget()
        found = probe.check(lab, variant)
        if not found or found.status not in _WRONG or isinstance(probe, Steps) or variant.first:
            return found
        calls = lab.calls
        if not (calls or wears_out) or not devices.usable(self._trial.settings.device):
            return found
        lab.forget()
        again = probe.check(lab, variant)
        if not again or again.causes:
            example = lab.compare(Variant(variant.name, (lab.example,)), probe)
            if not (example and example.status is found.status):
                return found
        if not wears_out:
            worn = with_finding(steps or Record(_STEPS, Status.PASS), found, f"call {calls}")
            others = [done for done in self.record.probes if done is not steps]
            self.record = self.record.without_probes()
            for done in (*others, worn):
                self.record = self.record.with_probe(done)
        return again if again and not again.causes else None
