"""The interface of a probe, and what every probe is given to work with."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from .. import devices
from ..compiling import Compiled, Compiler
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.layouts import wrong_layouts
from ..judging.trial import Trial, call_eagerly
from ..models.subject import Inputs, Subject, member_of
from ..records import ModelFailure, Record, Status
from ..tensors import map_tensors, through_storage

REFUSALS = (Status.EAGER_1ST_RUN_FAIL, Status.EAGER_2ND_RUN_FAIL, Status.EAGER_TWO_RUNS_DIFFER)
_MANY_RECOMPILES = 128


@dataclass(frozen=True)
class Variant:
    """Calls to make. They follow the example's, unless they must be the ``first`` to compile."""

    name: str
    batches: tuple[Inputs, ...]
    first: bool = False
    subject: Subject | None = None


class Probe:
    """``check`` gives None for a variant that is dropped, since eager has no clear answer to it."""

    name: str
    needs_recompiling = False  # and so does not apply to an exported model
    compares_layouts = False

    def variants(self, lab: Lab) -> Iterable[Variant]:
        raise NotImplementedError

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        with many_recompiles():
            return lab.compare(variant, layouts=self.compares_layouts)


def many_recompiles() -> AbstractContextManager[object]:
    """Variants are recompiled far more often than a model in use would be."""
    config = torch._dynamo.config
    name = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
    patch: AbstractContextManager[object] = config.patch({name: _MANY_RECOMPILES})
    return patch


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
        self._frames = compiled.frames() if compiled else -1

    def next_probe(self, *, alone: bool) -> None:
        """Unless it is ``alone``, another example's lab has had the compiler in between."""
        if self._compiled and (not alone or self._compiled.frames() != self._frames):
            self._compiled = None

    def forget(self) -> None:
        """For a probe that is about to use the compiler for something else."""
        self._compiled = None

    def compiled(self, variant: Variant) -> Compiled:
        self.announce(variant.name)
        if variant.first:
            self._compiled, self._frames = self.compiler(self.trial), -1
        elif self._compiled is None:
            self._compiled = self.compiler(self.trial)
            self.trial.of([self.example]).observe(self._compiled)
            self._frames = self._compiled.frames()
        return self._compiled

    def accepts(self, batch: Inputs) -> bool:
        return self.refusal(batch) is None

    def refusal(self, batch: Inputs) -> Exception | None:
        """Eager's. The CPU is asked if it can be: a GPU's refusal ends its whole process."""
        return _refusal(self._on_the_cpu or self.trial, batch)

    def compare(self, variant: Variant, *, layouts: bool = False) -> Record | None:
        if self._on_the_cpu and not all(map(self.accepts, variant.batches[:2])):
            return None
        trial = self.trial.of(variant.batches, variant.subject)
        trial.notes_layouts = layouts
        try:
            judge = Judge(trial)
            with failing_as(Status.FAIL_TO_RUN):
                seen = trial.observe(self.compiled(variant))
            with failing_as(Status.INFRA_ERROR):
                record = judge.compare(seen)
        except ModelFailure as failure:
            return None if failure.status in REFUSALS else failure.record(variant.name)
        if record.status is Status.PASS and (causes := wrong_layouts(seen, judge.eager)):
            aliased = causes[0].kind == "aliasing"
            status = Status.FAIL_ALIASING if aliased else Status.FAIL_METADATA
            return replace(record, status=status, causes=causes)
        return None if record.status is Status.NO_SIGNAL else record

    @cached_property
    def _on_the_cpu(self) -> Trial | None:
        if self.trial.settings.device == "cpu":
            return None
        subject = replace(self.trial.subject, module=copy.deepcopy(self.trial.subject.module).cpu())
        settings = replace(self.trial.settings, device="cpu", mode="inference", dynamic="")
        if settings.dtype in ("amp", "float16", "bfloat16"):  # which many CPUs are slow at
            subject.module.float()
            settings = replace(settings, dtype="float32")
        trial = Trial(
            replace(subject, inputs=_to_cpu(self.example, settings.dtype)),
            self.trial.model,
            settings,
        )
        return trial if _refusal(trial, self.example) is None else None


def _to_cpu(batch: Inputs, dtype: str) -> Inputs:
    def move(tensor: torch.Tensor) -> torch.Tensor:
        widen = dtype == "float32" and tensor.is_floating_point()
        return tensor.to("cpu", torch.float32 if widen else tensor.dtype)

    moved: Inputs = map_tensors(batch, through_storage(move))
    return moved


def _refusal(trial: Trial, batch: Inputs) -> Exception | None:
    if trial.settings.device == "cpu":
        batch = _to_cpu(batch, trial.settings.dtype)
    try:
        with trial.context():
            call_eagerly(member_of(trial.fresh_module(), batch), trial.fresh_inputs(batch))
        devices.synchronize(trial.settings.device)
    except Exception as error:
        return error
    return None
