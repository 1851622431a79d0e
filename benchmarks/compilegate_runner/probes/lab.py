"""The interface of a probe, and what every probe is given to work with."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from .. import devices
from ..compiling import Compiled, Compiler
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.layouts import wrong_layouts
from ..judging.observation import Observation
from ..judging.patience import as_long_as_is_plausible
from ..judging.trial import Trial
from ..judging.undefined import orders_of_ties
from ..models.subject import Inputs, member_of
from ..records import ModelFailure, Record, Status
from ..tensors import casting, dense, is_narrow
from .doubts import Doubts

REFUSALS = (Status.EAGER_1ST_RUN_FAIL, Status.EAGER_2ND_RUN_FAIL, Status.EAGER_TWO_RUNS_DIFFER)
_MANY_RECOMPILES = 128
_MANY_ELEMENTS = 2**25  # whose copies are worth the time of a collection


@dataclass(frozen=True)
class Variant:
    """Calls to make. They follow the example's, unless they must be the ``first`` to compile.

    ``trial`` is the model to make them on, if that is not quite the example's.
    """

    name: str
    batches: tuple[Inputs, ...]
    first: bool = False
    trial: Trial | None = None


Variants = Generator[Variant, None, None]


@dataclass(frozen=True)
class Probe:
    """A ``thorough`` probe was asked for by name, and also checks what the default leaves out."""

    thorough: bool
    needs_recompiling = False  # and so does not apply to an exported model
    keeps_values = False  # of a variant, since they are what it is about

    def variants(self, lab: Lab) -> Variants:
        raise NotImplementedError

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        """None for a variant that is dropped, since eager has no answer to it."""
        return lab.compare(variant, self)

    @property
    def compares_metadata(self) -> bool:
        return False


def many_recompiles() -> AbstractContextManager[object]:
    """Variants are recompiled far more often than a model in use would be."""
    config = torch._dynamo.config
    name = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
    limits = {name: _MANY_RECOMPILES, f"accumulated_{name}": 8 * _MANY_RECOMPILES}
    patch: AbstractContextManager[object] = config.patch(limits)
    return patch


def make_room(elements: int) -> None:
    """An exception that dynamo has caught holds our frames in a cycle, and so earlier results."""
    if elements > _MANY_ELEMENTS:
        gc.collect()


class Lab:
    """One of a model's examples. Every probe finds the compiler as the example alone left it."""

    def __init__(
        self,
        trial: Trial,
        compiler: Compiler,
        compiled: Compiled | None,
        announce: Callable[[str], None],
    ) -> None:
        self.trial, self.example = trial, trial.subject.inputs
        self.compiler, self.announce = compiler, announce
        self._compiled = compiled
        self._frames = compiled.evidence.frames() if compiled else -1

    @property
    def calls(self) -> int:
        """How often the example's graphs have run. It is 0 once there are other graphs too."""
        as_it_was = self._compiled and self._compiled.evidence.frames() == self._frames
        return self._compiled.calls if self._compiled and as_it_was else 0

    def described(self) -> Record | None:
        """What the compiler did for the latest variant, if it came to that."""
        return self._compiled.described() if self._compiled else None

    def forget(self) -> None:
        """The next variant gets a new compile of the example."""
        self._compiled = None

    def compiled(self, variant: Variant) -> Compiled:
        self.announce(variant.name)
        if variant.first:
            self._compiled, self._frames = self.compiler(self.trial), -1
        elif self._compiled is None:
            self._compiled = self.compiler(self.trial)
            self.trial.of([self.example]).observe(self._compiled)
            self._frames = self._compiled.evidence.frames()
        return self._compiled

    def accepts(self, batch: Inputs) -> bool:
        return self.refusal(batch) is None

    def refusal(self, batch: Inputs) -> Exception | None:
        """Eager's. The CPU is asked if it can be: a GPU's refusal ends its whole process."""
        with as_long_as_is_plausible(self._on_the_cpu or self.trial):
            return _refusal(self._on_the_cpu or self.trial, batch)

    def compare(self, variant: Variant, probe: Probe, *, lenient: bool = True) -> Record | None:
        """Unless it is ``lenient`` about recompiles, dynamo's own limit holds."""
        trial = (variant.trial or self.trial).of(variant.batches)
        with many_recompiles() if lenient else torch._dynamo.config.patch({}):
            doubts = self._doubts(variant, probe)
            record = doubts.compare(trial)
            return doubts.of_a_variant(record, trial) if record and record.causes else record

    def reconsider(self, record: Record) -> Record:
        """The example's failure, unless further comparisons show that rounding has caused it."""
        steps = self.trial.of(replace(batch, made="") for batch in self.trial.batches)  # as given
        doubts = self._doubts(Variant("", ()), Probe(thorough=False), taken=steps.batches)
        with many_recompiles():
            return doubts.of_the_example(record, steps)

    def _doubts(self, variant: Variant, probe: Probe, taken: Sequence[Inputs] = ()) -> Doubts:
        return Doubts(lambda trial: self._compare(trial, variant, probe, taken), probe.keeps_values)

    def _compare(
        self, trial: Trial, variant: Variant, probe: Probe, taken: Sequence[Inputs]
    ) -> Record | None:
        """The CPU is not asked about batches that eager has ``taken``: that could take minutes."""
        new = [batch for batch in trial.batches[:2] if id(batch) not in map(id, taken)]
        if new and self._on_the_cpu and not all(map(self.accepts, new)):
            return None
        trial.notes_layouts = probe.compares_metadata
        try:
            with as_long_as_is_plausible(self.trial):
                judge = Judge(trial)
            with failing_as(Status.FAIL_TO_RUN):
                seen = trial.observe(compiled := self.compiled(variant))
            described = compiled.described()
            with failing_as(Status.INFRA_ERROR):
                record = judge.compare(seen)
        except ModelFailure as failure:
            return None if failure.status in REFUSALS else failure.record(variant.name)
        if record.causes:
            is_dropped = not probe.thorough and (
                _is_not_meant_for(record, judge.eager) or _orders_ties_otherwise(trial, seen)
            )
            return None if is_dropped else record
        hidden = described.status is Status.FELL_BACK or compiled.evidence.suppressed
        if not hidden and (causes := wrong_layouts(seen, judge.eager, strides=probe.thorough)):
            aliased = causes[0].kind == "aliasing"
            return Record("", Status.FAIL_ALIASING if aliased else Status.FAIL_METADATA, causes)
        return described if hidden else record

    @cached_property
    def _on_the_cpu(self) -> Trial | None:
        if self.trial.settings.device == "cpu":
            return None
        slow = is_narrow(self.trial.precision)  # as many CPUs are at 16 bits
        cast = casting(torch.float32 if slow else None, "cpu")
        trial = self.trial.cast_to(cast, device="cpu", mode="inference", dtype="float32")
        started = time.monotonic()
        refusal = _refusal(trial, self.example)
        trial.seconds = time.monotonic() - started
        return trial if refusal is None else None


def _is_not_meant_for(record: Record, eager: Observation) -> bool:
    """An input that eager itself answers with NaN, where only the NaN differ."""
    lost = {
        (k.name, k.step) for k, tensor in eager.tensors().items() if dense(tensor).isnan().any()
    }
    return all(c.kind == "not finite" and (c.tensor, c.step) in lost for c in record.causes)


def _orders_ties_otherwise(trial: Trial, compiled: Observation) -> bool:
    """It is right, but for which of several equal elements a ranking has taken."""
    for order in orders_of_ties(trial):
        with suppress(ModelFailure), order:
            if not Judge(trial).compare(compiled).causes:
                return True
    return False


def _refusal(trial: Trial, batch: Inputs) -> Exception | None:
    try:
        with trial.lent(watching=True):
            trial.call_eagerly(member_of(trial.subject.module, batch), batch)
        devices.synchronize(trial.settings.device)
    except Exception as error:
        return error
    return None
