"""A probe of the compiler's own random numbers, which every other check replaces with eager's."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ..failures import failing_as
from ..judging.bounds import finite, relative_floor
from ..judging.differences import difference_in_kind
from ..judging.eager import Call, Eager
from ..judging.observation import Key
from ..judging.trial import Trial
from ..models.subject import Inputs
from ..nests import tensors_in
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import dense
from .calls import with_dropout
from .lab import Lab, Probe, Variant, Variants, many_recompiles

_CALLS = 48
_STANDARD_ERRORS = 7
_MOMENTS = (
    *("mean", "mean square", "share of values that are not finite"),
    *("change from call to call", "change from row to row", "change from column to column"),
)


class Random(Probe):
    """The numbers differ, so only the outputs' shapes and moments can be compared."""

    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        trial = with_dropout(lab)
        trial.steps_itself = True
        if trial.observe().drew_random_numbers:
            yield Variant("its own random numbers", (lab.example,) * _CALLS, True, trial)

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        assert variant.trial is not None
        trial = variant.trial.of(variant.batches)
        try:
            trial.observe(eager := _Measuring(Eager()))
        except Exception:
            return None
        try:
            with (
                failing_as(Status.FAIL_TO_RUN),
                torch._inductor.config.patch(fallback_random=False),
                many_recompiles(),
            ):
                trial.observe(compiled := _Measuring(lab.compiled(variant)))
        except ModelFailure as failure:
            return failure.record(variant.name)
        names = [name for name in eager.moments if len(eager.moments[name]) == _CALLS]
        causes = tuple(filter(None, (_unlike(name, compiled, eager, trial) for name in names)))
        return Record(variant.name, Status.FAIL_ACCURACY if causes else Status.PASS, causes)


class _Measuring(Call):
    """Keeps the moments of each output, and only the latest output itself."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.latest: dict[str, Tensor] = {}
        self.shapes: dict[str, set[torch.Size]] = {}
        self.moments: dict[str, list[list[float]]] = {}

    def running(self) -> AbstractContextManager[object]:
        return self._call.running()

    def __call__(self, module: Any, inputs: Inputs) -> None:
        output = self._call(module, inputs)
        given = {f"input {name}": tensor for name, tensor in inputs.tensors().items()}
        for name, tensor in {**tensors_in(output, "output"), **given}.items():
            values, before = finite(tensor), finite(self.latest.get(name, tensor))
            grid = torch.atleast_2d(values)
            parts = (
                *(values, values.square(), (~dense(tensor).isfinite()).double()),
                (values - before).square() if values.shape == before.shape else values.new_zeros(1),
                *(grid.diff(dim=0).square(), grid.diff(dim=-1).square()),
            )
            means = torch.stack([part.mean() for part in parts]).nan_to_num(0, 0, 0)
            self.moments.setdefault(name, []).append(means.tolist())
            self.shapes.setdefault(name, set()).add(values.shape)
            self.latest[name] = tensor.detach().clone()


def _unlike(name: str, compiled: _Measuring, eager: _Measuring, trial: Trial) -> Cause | None:
    key, wanted = Key("output", name), eager.latest[name]
    is_steady = len(eager.shapes[name]) == 1 or name not in compiled.latest  # shapes may be drawn
    if is_steady and (cause := difference_in_kind(key, compiled.latest.get(name), wanted)):
        return cause
    sides = (torch.tensor(side.moments[name], dtype=torch.float64) for side in (compiled, eager))
    ours, theirs = (side[1:] for side in sides)  # the first call follows no other
    square = float(theirs[:, 1].mean())
    floor = max(1e-3, 4 * relative_floor(trial.precision))
    scales = (math.sqrt(square), square, 0.0, square, square, square)
    for moment, got, want, scale in zip(_MOMENTS, ours.T, theirs.T, scales, strict=True):
        spread = math.sqrt(float(got.var() + want.var()) / len(want))
        error, bound = (
            abs(float(got.mean() - want.mean())),
            _STANDARD_ERRORS * spread + floor * scale,
        )
        if error > bound:
            problem = f"its {moment} is {got.mean():.3g}, but {want.mean():.3g} in eager"
            return key.cause("value", problem, measure=moment, error=error, bound=bound)
    return None
