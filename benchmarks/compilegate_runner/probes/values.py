"""Probes that change the values or the types of the inputs."""

from __future__ import annotations

import math
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch._dynamo import exc

from .. import devices
from ..failures import cause_of, failing_as, is_out_of_memory
from ..models.subject import Inputs
from ..nests import map_tensors
from ..protocol import OWN_DTYPES
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import casting, is_real, through_storage
from .calls import with_numbers
from .editing import editable, filled, replaced, with_one
from .lab import Lab, Probe, Variant, Variants, many_recompiles
from .shapes import resizings

# Where torch checks an op's arguments while it traces. The compiler itself is everywhere else.
_CHECKS = ("_meta_registrations.py", "_refs", "_decomp", "_prims", "_prims_common", "_subclasses")


class Values(Probe):
    keeps_values = True

    def variants(self, lab: Lab) -> Variants:
        tensors = editable(lab.example)
        for name, tensor in tensors.items():
            for label, values in _special_values(tensor, self.thorough):
                yield Variant(f"input {name} {label}", (replaced(lab.example, {name: values}),))
        real = {name: tensor for name, tensor in tensors.items() if is_real(tensor)}
        if len(real) > 1:
            rounded = {name: _rounded(tensor) for name, tensor in real.items()}
            yield Variant("every input rounded to halves", (replaced(lab.example, rounded),))


def _rounded(tensor: Tensor) -> Tensor:
    return filled(tensor, (tensor.detach() * 2).round() / 2)


def _special_values(tensor: Tensor, not_finite: bool) -> Iterator[tuple[str, Tensor]]:
    yield "all zeros", filled(tensor, 0)
    if is_real(tensor):
        yield "all negative zeros", filled(tensor, -0.0)
        yield "rounded to halves", _rounded(tensor)
    yield "all alike", filled(tensor, tensor.detach()[(0,) * tensor.dim()])
    if is_real(tensor) and not_finite:
        yield "with one NaN", with_one(tensor, math.nan)
        yield "with one infinity", with_one(tensor, math.inf)


class Dtypes(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        trial = lab.trial
        if torch.float32 not in trial.subject.float_types():
            return
        has_weights = any(map(is_real, trial.tensors().values()))
        for name in ("bfloat16", "float16"):
            cast = casting(getattr(torch, name))
            inputs = map_tensors(lab.example, through_storage(cast))
            if trial.settings.dtype != "amp":
                yield Variant(f"in {name}", (lab.example,), trial=trial.cast_to(cast, dtype=name))
            if (has_weights or trial.settings.dtype == "amp") and any(
                map(is_real, inputs.tensors().values())
            ):
                mixed = trial.of([inputs], replace(trial.subject, inputs=inputs))
                if trial.settings.dtype != "amp":
                    mixed.settings = replace(trial.settings, dtype=OWN_DTYPES)
                yield Variant(f"{name} inputs beside its own weights", (inputs,), trial=mixed)


class Errors(Probe):
    def variants(self, lab: Lab) -> Variants:
        """All are made first: on a GPU, the right answer to one leaves the device unusable."""
        if lab.compiler.guest:
            unsafe = "it may end its process, and the model cannot be sent to another one"
            raise ModelFailure(Status.NO_SIGNAL, f"{unsafe}. Leave this probe out with '-errors'")
        yield from [bad for bad in _bad_calls(lab.example) if not lab.accepts(bad.batches[0])]

    def check(self, lab: Lab, variant: Variant) -> Record:
        trial = lab.trial.of(variant.batches)
        trial.steps_itself = True  # eager refused the forward pass
        try:
            with many_recompiles(), failing_as(Status.FAIL_TO_RUN):
                compiled = lab.compiled(variant)
                try:
                    trial.observe(compiled)
                    devices.synchronize(trial.settings.device)
                except Exception as error:
                    if not _is_a_refusal(error):
                        raise
                    return Record(variant.name, Status.PASS)
        except ModelFailure as failure:
            return failure.record(variant.name)
        refusal = cause_of(lab.refusal(variant.batches[0]) or RuntimeError())
        text = f"compiled code gives an answer where eager raises {refusal.text}"
        cause = Cause(text, "lost error", exception=refusal.exception)
        return Record(variant.name, Status.LOST_ERROR, (cause,))


def _bad_calls(example: Inputs) -> Iterator[Variant]:
    """Those that may leave a GPU unusable come last."""
    tensors = editable(example)
    yield from resizings(example, lambda size: [0], apart=False)
    yield from with_numbers(example, _negative)
    for name, tensor in tensors.items():
        if is_real(tensor):
            yield Variant(f"input {name} as int64", (replaced(example, {name: tensor.long()}),))
    for name, tensor in tensors.items():
        for value in _out_of_range(tensor):
            batch = replaced(example, {name: with_one(tensor, value)})
            yield Variant(f"input {name} with one {value:g}", (batch,))


def _negative(value: object) -> list[float]:
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
        return []
    return [-value or type(value)(-1)]


def _out_of_range(tensor: Tensor) -> tuple[float, ...]:
    if is_real(tensor):
        return 2.0, -2.0, 1e4, -1e4, 0.0, math.nan
    if tensor.dtype in (torch.int64, torch.int32):
        return 10**6, -(10**6), -1, 0
    return ()


def _is_a_refusal(error: Exception) -> bool:
    """As opposed to a failure of the compiler, which tells its user nothing about the input."""
    if is_out_of_memory(error) or isinstance(error, exc.InternalTorchDynamoError):
        return False
    if not isinstance(error, exc.BackendCompilerFailed):
        return True
    frames = traceback.extract_tb(error.inner_exception.__traceback__)
    return any(part in _CHECKS for frame in frames[-3:] for part in Path(frame.filename).parts[-3:])
