"""Probes that change the values of the inputs, and so usually need no new graph."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .. import devices
from ..failures import cause_of
from ..records import Cause, Record, Status
from .editing import editable, filled, replaced, with_one
from .lab import Lab, Probe, Variant, many_recompiles


class Values(Probe):
    name = "values"

    def variants(self, lab: Lab) -> Iterator[Variant]:
        tensors = editable(lab.example)
        for name, tensor in tensors.items():
            for label, values in _special_values(tensor):
                yield Variant(f"input {name} {label}", (replaced(lab.example, {name: values}),))
        real = {name: each for name, each in tensors.items() if each.is_floating_point()}
        if len(real) > 1:
            rounded = {name: _rounded(tensor) for name, tensor in real.items()}
            yield Variant("every input rounded to halves", (replaced(lab.example, rounded),))


def _rounded(tensor: Tensor) -> Tensor:
    return filled(tensor, (tensor.detach() * 2).round() / 2)


def _special_values(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "all zeros", filled(tensor, 0)
    if tensor.is_floating_point():
        yield "all negative zeros", filled(tensor, -0.0)
        yield "rounded to halves", _rounded(tensor)
    yield "all alike", filled(tensor, tensor.detach()[(0,) * tensor.dim()])
    if tensor.is_floating_point():
        yield "with one NaN", with_one(tensor, math.nan)
        yield "with one infinity", with_one(tensor, math.inf)


class Errors(Probe):
    name = "errors"

    def variants(self, lab: Lab) -> list[Variant]:
        """All are made first: on a GPU, the right answer to one leaves the device unusable."""
        guest = lab.compiler.guest is not None
        if guest and lab.trial.settings.device != "cpu":
            return []
        refused = [
            (f"input {name} with one {value:g}", batch)
            for name, tensor in editable(lab.example).items()
            for value in _out_of_range(tensor)
            if not lab.accepts(batch := replaced(lab.example, {name: with_one(tensor, value)}))
        ]
        return [
            Variant(name, (batch,), first=guest and not index)
            for index, (name, batch) in enumerate(refused)
        ]

    def check(self, lab: Lab, variant: Variant) -> Record:
        trial, record = lab.trial.of(variant.batches), Record(variant.name, Status.PASS)
        # An error in one of Inductor's parallel loops aborts the process, which a guest must not.
        serial = {"cpp.threads": 1, "cpp.dynamic_threads": False} if lab.compiler.guest else {}
        try:
            with many_recompiles(), torch._inductor.config.patch(serial):
                trial.observe(lab.compiled(variant))
            devices.synchronize(trial.settings.device)
        except Exception:
            return record
        refusal = cause_of(lab.refusal(variant.batches[0]) or RuntimeError())
        text = f"compiled code gives an answer where eager raises {refusal.text}"
        return Record(
            record.name,
            Status.LOST_ERROR,
            (Cause(text, "lost error", exception=refusal.exception),),
        )


def _out_of_range(tensor: Tensor) -> tuple[float, ...]:
    if tensor.is_floating_point():
        return 2.0, -2.0, 1e4, -1e4, 0.0, math.nan
    if tensor.dtype in (torch.int64, torch.int32):
        return 10**6, -(10**6), -1, 0
    return ()
