"""Learning how exact eager is: from an fp64 run, a second run, and runs on nudged values."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection
from itertools import product

import torch
from torch import Tensor

from ..failures import cause_of, failing_as, is_out_of_memory, shortened
from ..records import ModelFailure, Status
from ..tensors import Change, dense, is_narrow, same_bits, shape_of
from .bounds import Bound, Size, finite, relative_floor
from .differences import difference_in_kind, pair_up, wrongly_not_finite
from .exact import in_fp64
from .observation import Key, Observation
from .precisions import coarsest, precisions
from .trial import Trial
from .variations import RoundingOtherwise, nudged

_NUDGES = ((1, +1), (1, -1), (2, +1), (2, -1))
_FURTHER = 16
_FAR_IN_FP64 = 2**19  # roundings, which make a billionth
_ALL_CANCELLED = 1e-3  # of eager's error, is what remains in exact arithmetic
_ONLY_NOISE = 30  # times eager's largest error, for a tensor that holds nothing else
_OF_A_MEAN = 8 * torch.finfo(torch.float32).eps  # times the spread of its terms
_UNSTEADY = (
    "differs between two eager runs. If the model reads a clock, a file or a data loader, "
    "pass what it reads as an input"
)


class References:
    """A bound for each of eager's real tensors, and the other answers seen for each whole one."""

    def __init__(self, trial: Trial, eager: Observation) -> None:
        self._trial, self._eager = trial, eager
        self.notes: tuple[str, ...] = ()
        self.bounds: dict[Key, Bound] = {}
        self.alternatives: dict[Key, list[Tensor]] = {}
        self.nudged: set[torch.dtype] = set()  # the precisions whose rounding has been tried
        self.blinded: set[Key] = set()  # by the nudged runs, until when they could have failed
        self._watch = {*eager.state, *eager.gradients}
        self._precisions: dict[Key, torch.dtype] | None = None
        reference = self._in_fp64()
        self.exact = bool(reference)
        for key, tensor in eager.tensors().items():
            exact = reference.get(key)
            if exact is None or shape_of(exact) != shape_of(tensor):
                exact = tensor
            if dense(tensor).is_floating_point():
                floor = self._floor(key, tensor)
                self.bounds[key] = Bound(exact, tensor, floor, key in eager.gradients)
            else:
                self.alternatives[key] = [exact]
        if trial.settings.dtype == "amp" or len(trial.subject.float_types()) > 1:
            self.learn_precisions()
        self._slacken_cancelling_sums()
        self._repeat_eager()

    @property
    def oracle(self) -> str:
        return ("fp64" if self.exact else "eager") + ("+nudged" if self.nudged else "")

    def bound(self, key: Key, wanted: Tensor) -> Bound:
        if key in self.bounds:
            return self.bounds[key]
        # State that eager left alone, or a gradient that it never produced.
        bound = Bound(wanted, wanted, self._floor(key, wanted), gradient=False)
        if key.kind == "gradient":
            bound.slack = bound.floor * self._usual_scale(key.kind)
        else:
            bound.slack = self._slack_of_a_mean(key, bound)
        return bound

    def learn_precisions(self) -> None:
        """Until this has run, every tensor is taken to have the precision of the whole run."""
        if self._precisions is not None:
            return
        try:
            self._precisions = precisions(self._trial, self._watch)
        except Exception as error:
            _refuse_lack_of_memory(error, "a reference run")
            self._precisions = {}
        tensors = self._eager.tensors()
        for key, bound in self.bounds.items():
            bound.floor = self._floor(key, tensors[key])
        self._slacken_cancelling_sums()

    def nudge(self, doubted: Collection[Key]) -> None:
        """Run eager on weights and inputs moved by a rounding error, in opposite directions.

        One eager run says little about a model with ties or kinks: it may simply have landed on
        the same side of each as the reference.
        """
        groups: dict[torch.dtype, set[Key]] = {}
        for key, tensor in self._eager.tensors().items():
            groups.setdefault(self._precision(key, tensor), set()).add(key)
        for precision in sorted(groups.keys() - self.nudged, key=str):
            if not groups[precision].isdisjoint(doubted):
                self.nudged.add(precision)
                self._nudge(precision, groups[precision])
                if whole := groups[precision] & self.alternatives.keys() & set(doubted):
                    self._learn_rounded_decisions(whole)
        self.blinded &= set(doubted)

    def _nudge(self, precision: torch.dtype, keys: set[Key]) -> None:
        def run(seed: int, roundings: float) -> dict[Key, Tensor]:
            seen = self._run(nudged(seed, roundings * _share(self._trial, precision), precision))
            return {key: tensor for key, tensor in seen.items() if key in keys}

        sighted = [key for key, bound in self.bounds.items() if bound.can_fail]
        jumps: dict[Key, Size] = {}
        first: dict[Key, float] = {}
        for seed, sign in _NUDGES:
            for key, tensor in run(seed, sign).items():
                if jump := self._learn(key, tensor):
                    jumps[key] = jump.widest(jumps.get(key, jump))
                    first.setdefault(key, jump.peak)
        # A step function of exact inputs (floor, ==) jumps as far however little they move. What
        # grows with the nudge is rounding, amplified: by a norm of equal values, for one.
        for seed in (1, 2):
            if not jumps:
                break
            for key, tensor in run(seed, _FURTHER).items():
                if key in jumps and self._fits(key, tensor):
                    bound = self.bounds[key]
                    if bound.distance(tensor).peak > _FURTHER / 4 * first[key]:
                        bound.allow(jumps.pop(key))
        if jumps:
            self._learn_rounded_decisions(set(jumps))
        if precision is torch.float64:
            self._learn_absorbed_rounding()
        self._slacken_cancelling_sums()
        self.blinded |= {key for key in sighted if not self.bounds[key].can_fail}

    def _learn_rounded_decisions(self, keys: set[Key]) -> None:
        """A step function of a value that was itself rounded may rightly go either way."""
        for seed, sign in product(range(1, 5), (+1, -1)):
            with RoundingOtherwise(seed, sign):
                seen = self._run(torch.clone)
            for key in keys & seen.keys():
                self._learn_alternative(key, seen[key])
                if self._fits(key, seen[key]):
                    self.bounds[key].allow_in_place(seen[key])

    def _learn_absorbed_rounding(self) -> None:
        """A large term absorbs a small nudge, and then rounds just as it did before.

        Far nudges make it round anew, and the mean of two opposite ones has no slope in it. What a
        curve or a kink leaves there grows with the nudge, and rounding does not.
        """
        near, far = map(self._off_centre, (_FAR_IN_FP64, _FURTHER * _FAR_IN_FP64))
        for key in near.keys() & far.keys():
            noise, bound = near[key], self.bounds[key]
            if far[key].rms < _FURTHER / 4 * noise.rms and noise.rms <= _plausible_rounding(bound):
                bound.allow(noise)

    def _off_centre(self, roundings: float) -> dict[Key, Size]:
        up, down = (self._run(nudged(1, sign * roundings, torch.float64)) for sign in (+1, -1))
        return {
            key: self.bounds[key].distance((dense(up[key]) + dense(down[key])) / 2)
            for key in up.keys() & down.keys()
            if self._fits(key, up[key]) and self._fits(key, down[key])
        }

    def _run(self, change: Change) -> dict[Key, Tensor]:
        try:
            return self._trial.observe(change=change, watch=self._watch).tensors()
        except Exception as error:
            _refuse_lack_of_memory(error, "a reference run")
            return {}

    def _precision(self, key: Key, tensor: Tensor) -> torch.dtype:
        computed = (self._precisions or {}).get(key, self._trial.precision)
        own = tensor.dtype if tensor.is_floating_point() else dense(tensor).dtype
        return coarsest([computed, own] if own.is_floating_point else [computed])

    def _floor(self, key: Key, tensor: Tensor) -> float:
        return floor_of(self._trial, self._precision(key, tensor))

    def _in_fp64(self) -> dict[Key, Tensor]:
        try:
            return in_fp64(self._trial, self._eager)
        except Exception as error:
            # A timed model is alone on its device, with a batch that may be chosen to fill it.
            if not self._trial.settings.timed:
                _refuse_lack_of_memory(error, "the fp64 reference")
            self.notes = (f"no fp64 reference: {shortened(cause_of(error).text, 100)}",)
            return {}

    def _slacken_cancelling_sums(self) -> None:
        """A sum rounds on the scale of its terms, however much they cancel."""
        self._slacken_gradients()
        for key, bound in self.bounds.items():
            if not bound.gradient:
                bound.slack = self._slack_of_a_mean(key, bound)
                if bound.scale.rms < _ALL_CANCELLED * bound.noise.rms:
                    bound.slack += _ONLY_NOISE * bound.noise.peak

    def _slack_of_a_mean(self, key: Key, bound: Bound) -> float:
        """What a running mean may lose in float32. On the CPU, eager adds up in float64."""
        variance = key._replace(path=key.path.removesuffix("running_mean") + "running_var")
        if variance not in self.bounds:
            return 0.0
        return math.sqrt(self.bounds[variance].scale.rms) * min(bound.floor, _OF_A_MEAN)

    def _slacken_gradients(self) -> None:
        gradients = {key: bound for key, bound in self.bounds.items() if bound.gradient}
        usual = {kind: self._usual_scale(kind) for kind in {key.kind for key in gradients}}
        seen = {key.kind for key, bound in gradients.items() if _is_more_than_noise(bound)}
        for key, bound in gradients.items():
            weight = key._replace(path=key.path.removesuffix("bias") + "weight")
            is_bias = key.path.endswith(".bias") and weight in gradients
            terms = gradients[weight].scale.rms if is_bias else 0.0  # which both of them sum
            bound.slack = bound.floor * terms
            if bound.scale.rms <= max(bound.noise.rms, bound.floor**2 * usual[key.kind]):
                # Zero in exact arithmetic, like a key's bias: all that there is to see is noise.
                bound.slack += bound.floor * usual[key.kind] + _ONLY_NOISE * bound.noise.peak
            if key.kind not in seen:  # they all cancel, so only the outputs tell the terms' scale
                bound.slack += torch.finfo(torch.float32).eps * min(1, self._usual_scale("output"))

    def _usual_scale(self, kind: str) -> float:
        bounds = [bound for key, bound in self.bounds.items() if key.kind == kind]
        scales = [bound.scale.rms for bound in list(filter(_is_more_than_noise, bounds)) or bounds]
        return statistics.median_high(filter(None, scales)) if any(scales) else 0.0

    def _repeat_eager(self) -> None:
        with failing_as(Status.EAGER_2ND_RUN_FAIL, Status.EAGER_2ND_RUN_OOM):
            again = self._trial.observe()
        usual = self._usual_scale("gradient")
        for key, (second, first) in pair_up(again, self._eager).items():
            if same_bits(second, first):
                continue
            # Atomic additions reorder from run to run; anything beyond that is the model's doing.
            unlike = difference_in_kind(key, second, first) or wrongly_not_finite(
                key, second, first
            )
            bound = None if unlike else self.bounds.get(key)
            if bound is None or Size.of(finite(second) - finite(first)).rms > (
                30 * bound.floor * max(bound.scale.rms, usual if bound.gradient else 0.0)
            ):
                raise ModelFailure(Status.EAGER_TWO_RUNS_DIFFER, f"{key} {_UNSTEADY}")
            bound.allow(bound.distance(second))

    def _fits(self, key: Key, tensor: Tensor) -> bool:
        return key in self.bounds and dense(tensor).shape == self.bounds[key].reference.shape

    def _learn_alternative(self, key: Key, tensor: Tensor) -> None:
        if key in self.alternatives and shape_of(tensor) == shape_of(self.alternatives[key][0]):
            self.alternatives[key].append(tensor)

    def _learn(self, key: Key, tensor: Tensor) -> Size | None:
        """Gives the change of a forward value that is too large to take for rounding as it is."""
        self._learn_alternative(key, tensor)
        if not self._fits(key, tensor):
            return None
        bound = self.bounds[key]
        noise = bound.distance(tensor)
        if self.exact and not bound.gradient and noise.rms > _plausible_rounding(bound):
            return noise
        bound.allow(noise)
        return None


def floor_of(trial: Trial, precision: torch.dtype) -> float:
    return trial.model.tolerance or _share(trial, precision) ** 2 * relative_floor(precision)


def _share(trial: Trial, precision: torch.dtype) -> float:
    return trial.roundings if is_narrow(precision) else 1.0


def _is_more_than_noise(bound: Bound) -> bool:
    """What cancels to zero in eager may leave a trace in float64."""
    return bound.scale.rms > bound.noise.rms


def _plausible_rounding(bound: Bound) -> float:
    """A float64 model is its own reference, so only nudges show what it loses by cancelling."""
    return max(30 * bound.overall, torch.finfo(torch.float32).eps * bound.scale.rms)


def _refuse_lack_of_memory(error: Exception, run: str) -> None:
    """Going on without that run would make the oracle depend on what else is running."""
    if is_out_of_memory(error):
        raise ModelFailure(Status.OOM, f"{run} ran out of memory") from error
