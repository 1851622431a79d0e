"""What one call of the assertion checks: inference, gradients, or both."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch

from ..compiling import Compiler
from ..failures import failing_as
from ..judging.gradients import find_gradients
from ..judging.trial import Trial
from ..models.loading import set_mode, with_something_to_train
from ..models.subject import Subject
from ..processes.notes import Note
from ..processes.sharing import SharedWork
from ..protocol import OWN_DTYPES, Model, Settings
from ..records import ModelFailure, Record, Status, Trait
from ..state.lending import State
from ..switches import autocast_dtype
from ..tasks import accuracy, helping
from ..triage.findings import Findings
from . import guest

_LOCATING_SECONDS = 120


@dataclass(frozen=True)
class Check:
    """A run in one gradient mode. An ``optional`` one is left out if eager has no gradients."""

    subject: Subject
    model: Model
    settings: Settings
    backend: str | Callable[..., Any]
    optional: bool = False
    locate: bool = False

    def run(
        self,
        progress: Callable[[Note], None] = lambda _: None,
        earlier: Record | None = None,
        shared: SharedWork | None = None,
        *,
        in_the_users_process: bool = False,
    ) -> Record:
        with guest.visiting(self.settings) as visitor:
            compiler = Compiler(self.backend, visitor if in_the_users_process else None)
            try:
                trial = self.settled_trial()
                record = accuracy.run(trial, compiler, progress, earlier, shared)
            except ModelFailure as failure:
                if failure.status is Status.NOT_APPLICABLE:
                    return Record(self.model.name, failure.status, (failure.cause,))
                return failure.record(self.model.name)
            if (
                self.locate
                and record.status.has(Trait.LOCATABLE)
                and record.status is not Status.CRASHED
            ):
                located = _locate(trial, record, compiler).where()
                record = replace(record, measurements={"located": located})
            return record

    def help(self, progress: Callable[[Note], None], shared: SharedWork) -> Record:
        with guest.visiting(self.settings):
            return helping.run(self.settled_trial(), Compiler(self.backend), progress, shared)

    def settled_trial(self) -> Trial:
        with failing_as(Status.EAGER_FAIL_TO_RUN):
            trial = self.trial()
        if self.optional:
            find_gradients(trial)
        return trial

    def trial(self) -> Trial:
        subject = self.subject
        if self.settings.training:
            subject = with_something_to_train(subject, self.model)
        trial = Trial(subject, self.model, self.settings)
        trial.needs_gradients &= not self.optional
        return trial


def checks_of(asked: Check, training: bool | None) -> list[Check]:
    """Under the autocast, gradient mode and TF32 settings of the caller."""
    subject = set_mode(asked.subject, training, asked.model)
    tensors = [*State.of(subject).tensors().values(), *subject.inputs.tensors().values()]
    kinds = (tensor.device.type for tensor in tensors)
    device = next((kind for kind in kinds if kind not in ("cpu", "meta")), "cpu")
    settings = replace(asked.settings, device=device, dtype=OWN_DTYPES, as_called=True)
    if amp_dtype := autocast_dtype(device):
        settings = replace(settings, dtype="amp", amp_dtype=amp_dtype)
    if not (training or torch.is_grad_enabled()):
        grad_mode = "inference_mode" if torch.is_inference_mode_enabled() else "no_grad"
        settings = replace(settings, grad_mode=grad_mode)
    settings = replace(settings, mode="training" if training else "inference")
    checks = [replace(asked, subject=subject, settings=settings)]
    if training is None and not settings.grad_mode and subject.has_example:
        example, with_gradients = replace(subject, script=None), replace(settings, mode="training")
        checks.append(replace(asked, subject=example, settings=with_gradients, optional=True))
    return checks


def _locate(trial: Trial, failure: Record, compiler: Compiler) -> Findings:
    from ..triage import attempt, capture, program, shrinking

    def attempts(candidates: Iterable[Any], deadline: float) -> Generator[Any, None, None]:
        for candidate in takewhile(lambda _: time.monotonic() < deadline, candidates):
            symptom = None
            with suppress(Exception):
                symptom = attempt.symptom_of(
                    candidate, trial.model, failure, compiler, lambda: None
                )
            yield symptom

    shrinker = shrinking.Shrinker(attempts, _LOCATING_SECONDS, lambda _: None)
    if not shrinker.start(capture.programs_of(trial, failure, capture.switches())):
        return Findings()
    shrinker.shrink_ops()
    in_backward = shrinker.best.symptom.aspect is program.Aspect.GRADIENT
    return Findings(culprit=shrinker.culprit().origin, in_backward=in_backward)
