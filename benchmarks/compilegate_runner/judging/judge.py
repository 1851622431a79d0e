"""Comparing a compiled run with eager, paying for reference runs only when they are needed."""

from __future__ import annotations

import statistics
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import devices
from ..failures import failing_as, summary
from ..protocol import ModelFailure, Status
from ..tensors import dense, same_bits
from .bounds import Bound, Size, finite, relative_floor
from .trial import Observation, Trial
from .variations import SameRandomNumbers, nudged, to_fp64

_NUDGES = ((1, +1), (1, -1), (2, +1), (2, -1))
_MOST_TIES = 0.01


@dataclass(frozen=True)
class Ruling:
    status: Status
    oracle: str
    cause: str = ""
    notes: tuple[str, ...] = ()


class Judge:
    """Holds one model's eager run. Any number of compiled runs can be judged against it."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._eager, self.notes = _first_eager_run(trial)
        self._oracle = ""
        self._oracle_note: tuple[str, ...] = ()
        self._bounds: dict[str, Bound] = {}
        self._alternatives: dict[str, list[Tensor]] = {}
        self._nudged = False

    def rule(self, compiled: Observation) -> Ruling:
        pairs = self._pair(compiled)
        differing = {name: pair for name, pair in pairs.items() if not same_bits(*pair)}
        for name, (got, wanted) in differing.items():
            if problem := _difference_in_kind(got, wanted):
                return Ruling(Status.FAIL_ACCURACY, "eager", f"{name}: {problem}")
        if not differing:
            return self._unless_blind("bitwise", ())
        if not self._oracle:
            self._run_references()
        problem, notes = self._first_problem(differing)
        if problem and not self._nudged:
            self._measure_conditioning()
            problem, notes = self._first_problem(differing)
        oracle = self._oracle + ("+nudged" if self._nudged else "")
        if problem:
            return Ruling(Status.FAIL_ACCURACY, oracle, problem, self._oracle_note)
        return self._unless_blind(oracle, self._oracle_note + notes)

    def run_every_reference(self) -> None:
        """For ranks that must stay in step, and so cannot each decide what they need."""
        self._run_references()
        self._measure_conditioning()

    def _pair(self, compiled: Observation) -> dict[str, tuple[Any, Any]]:
        """Match results by name. No gradient means zeros; no state entry means unchanged."""
        got, wanted, initial = compiled.values(), self._eager.values(), self._trial.initial_state()
        gradients = {**compiled.gradients, **self._eager.gradients}
        pairs = {}
        for name in {**wanted, **got}:
            absent = initial.get(name, "<absent>")
            if name in gradients and not (name in got and name in wanted):
                absent = torch.zeros_like(gradients[name])
            pairs[name] = (got.get(name, absent), wanted.get(name, absent))
        return pairs

    def _floor(self, tensor: Tensor) -> float:
        dtypes = (self._trial.precision, dense(tensor).dtype)
        return self._trial.model.tolerance or max(map(relative_floor, dtypes))

    def _run_references(self) -> None:
        self._oracle, reference = self._reference()
        for name, eager in _tensors(self._eager).items():
            exact = reference.get(name)
            if exact is None or exact.shape != eager.shape:
                exact = eager
            if dense(eager).is_floating_point():
                gradient = name in self._eager.gradients
                self._bounds[name] = Bound(exact, eager, self._floor(eager), gradient)
            else:
                self._alternatives[name] = [exact]
        self._slacken_cancelling_gradients()
        self._repeat_eager()

    def _reference(self) -> tuple[str, dict[str, Tensor]]:
        drew = self._eager.drew_random_numbers
        try:
            with SameRandomNumbers(self._trial.settings.device) if drew else nullcontext():
                exact = self._trial.observe(change=to_fp64, autocast=False, watch=self._eager.state)
        except Exception as error:
            if devices.is_out_of_memory(error):
                # Falling back here would make the oracle depend on what else is running.
                raise ModelFailure(Status.OOM, "the fp64 reference ran out of memory") from error
            traceback.print_exc()
            self._oracle_note = (f"no fp64 reference: {summary(error)[:100]}",)
            return "eager", {}
        return "fp64", _tensors(exact)

    def _slacken_cancelling_gradients(self) -> None:
        """A gradient is a sum, and rounds on the scale of its terms however much they cancel."""
        gradients = {name: bound for name, bound in self._bounds.items() if bound.gradient}
        typical = self._gradient_scale()
        for name, bound in gradients.items():
            if bound.scale.rms <= max(bound.noise.rms, bound.floor**2 * typical):
                # Zero in exact arithmetic, like a key's bias: all that there is to see is noise.
                bound.slack = bound.floor * typical + 30 * bound.noise.peak
            elif name.endswith(".bias") and (weight := gradients.get(name[:-4] + "weight")):
                bound.slack = bound.floor * weight.scale.rms  # which sums the same terms

    def _gradient_scale(self) -> float:
        scales = [each.scale.rms for each in self._bounds.values() if each.gradient]
        return statistics.median_high(scales) if scales else 0.0

    def _repeat_eager(self) -> None:
        with failing_as(Status.EAGER_2ND_RUN_FAIL, Status.EAGER_2ND_RUN_OOM):
            again = self._trial.observe()
        typical = self._gradient_scale()
        for name, (second, first) in self._pair(again).items():
            if same_bits(second, first):
                continue
            # Atomic additions reorder from run to run; anything beyond that is the model's doing.
            bound = None if _difference_in_kind(second, first) else self._bounds.get(name)
            if bound is None or Size.of(finite(second) - finite(first)).rms > (
                30 * bound.floor * max(bound.scale.rms, typical if bound.gradient else 0.0)
            ):
                raise ModelFailure(Status.EAGER_TWO_RUNS_DIFFER, f"{name} differs between runs")
            bound.allow(bound.distance(second))

    def _measure_conditioning(self) -> None:
        """Run eager on weights and inputs moved by a rounding error, in opposite directions.

        One eager run says little about a model with ties or kinks: it may simply have landed on
        the same side of each as the reference.
        """
        self._nudged = True
        epsilon = torch.finfo(self._trial.precision).eps
        step = 8 * epsilon if epsilon < 1e-6 else epsilon / 2
        for seed, sign in _NUDGES:
            try:
                seen = self._trial.observe(
                    change=nudged(seed, sign * step), watch=self._eager.state
                )
            except Exception as error:
                if devices.is_out_of_memory(error):
                    raise ModelFailure(Status.OOM, "a reference run ran out of memory") from error
                traceback.print_exc()
                return
            for name, tensor in _tensors(seen).items():
                self._learn(name, tensor)
        self._slacken_cancelling_gradients()

    def _learn(self, name: str, tensor: Tensor) -> None:
        if name in self._alternatives and tensor.shape == self._alternatives[name][0].shape:
            self._alternatives[name].append(tensor)
        bound = self._bounds.get(name)
        if bound is None or dense(tensor).shape != bound.reference.shape:
            return
        noise = bound.distance(tensor)
        # A jump in a forward value is a step function of exact inputs (floor, ==), not rounding.
        if bound.gradient or self._oracle == "eager" or noise.rms <= 30 * bound.overall:
            bound.allow(noise)

    def _first_problem(self, pairs: dict[str, tuple[Any, Any]]) -> tuple[str, tuple[str, ...]]:
        notes = []
        for name, (got, wanted) in pairs.items():
            if dense(wanted).is_floating_point():
                bound = self._bounds.get(name) or self._bound_for_untouched(name, wanted)
                if excess := bound.excess(got):
                    scale = f"the reference's RMS is {bound.scale.rms:.3g}"
                    limit = f"is {excess.error:.3g}, over the bound {excess.bound:.3g}"
                    return f"{name}: {excess.where} {limit} ({scale})", ()
                continue
            wrong = got != wanted
            count = int(wrong.sum())
            for alternative in self._alternatives.get(name, ()):
                wrong &= got != alternative
            if wrong.any() or count > max(1, _MOST_TIES * got.numel()):
                return f"{name}: {count} of {got.numel()} elements differ, over the bound 0", ()
            notes.append(f"{name}: {count} differ by a tie that rounding decides")
        return "", tuple(notes)

    def _bound_for_untouched(self, name: str, wanted: Tensor) -> Bound:
        """For state that eager left alone, or a gradient that it never produced."""
        bound = Bound(wanted, wanted, self._floor(wanted), gradient=False)
        if name not in self._trial.initial_state():
            bound.slack = bound.floor * self._gradient_scale()
        return bound

    def _unless_blind(self, oracle: str, notes: tuple[str, ...]) -> Ruling:
        """A match is a pass only if a wrong result would not have matched too."""

        def live(name: str, value: Any) -> bool:
            if not isinstance(value, Tensor) or not value.numel():
                return False
            if not dense(value).is_floating_point():
                return True
            if oracle == "bitwise":
                return bool(dense(value).nan_to_num(0.0, 0.0, 0.0).any())
            return self._bounds[name].can_fail

        eager = self._eager
        outputs = {name: each for name, each in eager.outputs.items() if isinstance(each, Tensor)}
        if eager.unowned_weights:
            cause = (
                f"{eager.unowned_weights} of its weights belong to no module that the factory "
                "returned, so their gradients cannot be compared; return an nn.Module that has them"
            )
            return Ruling(Status.NO_SIGNAL, oracle, cause, notes)
        computed = {name: outputs[name] for name in outputs.keys() - eager.passed_through}
        groups = {"output": computed or eager.state}
        if self._trial.settings.training:
            groups["gradient"] = eager.gradients
        for kind, tensors in groups.items():
            if not any(live(name, value) for name, value in tensors.items()):
                cause = f"every {kind} is missing, zero, not finite or lost in rounding error"
                return Ruling(Status.NO_SIGNAL, oracle, cause, notes)
        for name, value in outputs.items():
            if value.numel() and dense(value).isnan().all():
                return Ruling(Status.NO_SIGNAL, oracle, f"{name} is NaN in eager too", notes)
        weak = [
            name
            for name, bound in self._bounds.items()
            if oracle != "bitwise" and bound.scale.rms and not bound.can_fail and not bound.slack
        ]
        if weak:
            notes += (f"{len(weak)} tensors are mostly rounding error, such as {weak[0]}",)
        return Ruling(Status.PASS, oracle, "", notes)


def _first_eager_run(trial: Trial) -> tuple[Observation, tuple[str, ...]]:
    """Later batches are of our making, so a model that refuses one is not at fault."""
    try:
        with failing_as(Status.EAGER_1ST_RUN_FAIL, Status.EAGER_1ST_RUN_OOM):
            return trial.observe(), ()
    except ModelFailure as failure:
        if failure.status is not Status.EAGER_1ST_RUN_FAIL or trial.last_step < 2:
            raise
        if trial.last_step > trial.settings.iterations:
            grown = ", ".join(trial.dynamic_dims)
            failure.cause += f" (with one more sample in input {grown}; set dynamic_dims if wrong)"
            raise
        if trial.batches[trial.last_step - 1] is trial.subject.inputs:
            raise
    trial.keep_first_values()
    return _first_eager_run(trial)[0], ("it refuses other input values, so all steps had the same",)


def _tensors(seen: Observation) -> dict[str, Tensor]:
    values = seen.values().items()
    return {name: value for name, value in values if isinstance(value, Tensor) and value.numel()}


def _difference_in_kind(got: Any, wanted: Any) -> str:
    """A difference that no tolerance covers."""
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)):
        shown = ["a tensor" if isinstance(each, Tensor) else str(each) for each in (got, wanted)]
        return f"is {shown[0]}, but {shown[1]} in eager"
    for aspect in ("shape", "dtype", "device"):
        if getattr(got, aspect) != getattr(wanted, aspect):
            return f"{aspect} is {getattr(got, aspect)}, but {getattr(wanted, aspect)} in eager"
    got, wanted = dense(got), dense(wanted)
    if not got.is_floating_point():
        return ""
    if (got.isfinite() & wanted.isfinite()).all():
        return ""
    for kind, test in (("NaN", torch.isnan), ("+inf", torch.isposinf), ("-inf", torch.isneginf)):
        if count := int((test(got) != test(wanted)).sum()):
            return f"{kind} in {count} places where eager differs, over the bound 0"
    return ""
