"""Checking a model in its user's own process, and leaving that process as it was."""

from __future__ import annotations

import copy
import importlib.util
import logging
import os
import random
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from types import CodeType
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import convert_frame, utils

from . import compiling
from .failures import failing_as
from .judging.trial import Trial
from .models.loading import set_mode
from .models.subject import Subject
from .protocol import OWN_DTYPES, Model, Settings
from .records import ModelFailure, Record, Status
from .tasks import accuracy
from .tensors import map_tensors, through_storage
from .triage.findings import LOCATABLE, Findings

_LOCATING_SECONDS = 120


def check(
    subject: Subject,
    model: Model,
    settings: Settings,
    backend: str | Callable[..., Any],
    *,
    locate: bool = False,
) -> tuple[Record, str]:
    """The record, and on request where its first failure arises."""
    tensors = [*subject.module.parameters(), *subject.inputs.tensors().values()]
    device = next((each.device.type for each in tensors if each.device.type != "cpu"), "cpu")
    amp = torch.is_autocast_enabled(device) if hasattr(torch, "get_autocast_dtype") else False
    settings = replace(settings, device=device, dtype="amp" if amp else OWN_DTYPES)
    if amp:
        settings = replace(
            settings, amp_dtype=str(torch.get_autocast_dtype(device)).removeprefix("torch.")
        )
    with _visiting(settings) as guest:
        try:
            with failing_as(Status.EAGER_FAIL_TO_RUN):
                module = Trial(subject, model, replace(settings, dynamic="")).fresh_module()
                inputs = map_tensors(subject.inputs, through_storage(torch.clone))
                subject = set_mode(replace(subject, module=module, inputs=inputs), settings, model)
                trial = Trial(subject, model, settings)
            record = accuracy.run(trial, compiler := compiling.Compiler(backend, guest))
        except ModelFailure as failure:
            return failure.record(model.name), ""
        located = locate and record.status in LOCATABLE
        return record, _locate(trial, record, compiler).where() if located else ""


def _locate(trial: Trial, failure: Record, compiler: compiling.Compiler) -> Findings:
    from .triage import attempt, capture, program, shrinking

    def attempts(candidates: Iterable[Any], deadline: float) -> Generator[Any, None, None]:
        for each in takewhile(lambda _: time.monotonic() < deadline, candidates):
            symptom = None
            with suppress(Exception):
                symptom = attempt.symptom_of(each, trial.model, failure, compiler, lambda: None)
            yield symptom

    shrinker = shrinking.Shrinker(attempts, _LOCATING_SECONDS, lambda _: None)
    if not shrinker.start(capture.programs_of(trial, failure, capture.switches())):
        return Findings()
    shrinker.shrink_ops()
    in_backward = shrinker.best.symptom.aspect is program.Aspect.GRADIENT
    return Findings(culprit=shrinker.culprit().origin, in_backward=in_backward)


class _Guest:
    """Forgets what we compiled, but not what the user did, as ``torch._dynamo.reset`` would."""

    def __init__(self) -> None:
        self._theirs = {id(code): code for code in _seen_by_dynamo()}
        self.has_company = bool(self._theirs)

    def wipe(self) -> None:
        for code in _seen_by_dynamo():
            if id(code) not in self._theirs:
                torch._C._dynamo.eval_frame.reset_code(code)
        for tracker in (convert_frame.input_codes, convert_frame.output_codes):
            theirs = [kept for ref in tracker.seen if (kept := self._theirs.get(id(ref())))]
            tracker.clear()
            for code in theirs:
                tracker.add(code)
        utils.guard_failures.clear()
        if pgo := sys.modules.get("torch._dynamo.pgo"):
            pgo.reset_code_state()


def _seen_by_dynamo() -> list[CodeType]:
    references = [*convert_frame.input_codes.seen, *convert_frame.output_codes.seen]
    return [code for reference in references if (code := reference())]


@contextmanager
def _visiting(settings: Settings) -> Iterator[_Guest]:
    with ExitStack() as undo:
        accelerators: list[int] | None = [] if settings.device == "cpu" else None
        device_type = "cuda" if settings.device == "cpu" else settings.device
        undo.enter_context(torch.random.fork_rng(accelerators, _caller="", device_type=device_type))
        undo.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            undo.callback(numpy.random.set_state, numpy.random.get_state())
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.autocast(settings.device, enabled=False))
        undo.enter_context(compiling.configure(settings))
        for record in (utils.counters, utils.guard_failures, utils.graph_break_reasons):
            undo.callback(_restore, record, copy.copy(record))
        if importlib.util.find_spec("torch._dynamo.pgo"):  # which sizes it has seen change
            pgo = importlib.import_module("torch._dynamo.pgo")
            for name in ("_CODE_STATE", "_INIT_CODE_STATE"):
                undo.callback(setattr, pgo, name, getattr(pgo, name))
        if "TORCH_TRACE" not in os.environ:  # pytest would show hundreds of its empty records
            trace = logging.getLogger("torch.__trace")
            undo.enter_context(mock.patch.object(trace, "disabled", True))
        guest = _Guest()
        undo.callback(guest.wipe)
        yield guest


def _restore(record: Any, saved: Any) -> None:
    record.clear()
    (record.extend if isinstance(record, list) else record.update)(saved)
