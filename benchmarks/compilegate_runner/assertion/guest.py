"""Compiling in a process that is not ours, and leaving that process as it was."""

from __future__ import annotations

import copy
import importlib.util
import logging
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import convert_frame, utils

from .. import compiling, devices
from ..protocol import Settings


class Guest:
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
def visiting(settings: Settings) -> Iterator[Guest]:
    with ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if (device := devices.drawing_device(settings.device)) != "cpu":
            for index in range(devices.count(device)):
                state = getattr(torch, device).get_rng_state(index)
                undo.callback(_restore_generator, device, state, index)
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
        guest = Guest()
        undo.callback(guest.wipe)
        yield guest


def _restore_generator(device: str, state: torch.Tensor, index: int) -> None:
    if devices.usable(device):  # the right answer to a bad index leaves it unusable
        getattr(torch, device).set_rng_state(state, index)


def _restore(record: Any, saved: Any) -> None:
    record.clear()
    (record.extend if isinstance(record, list) else record.update)(saved)
