"""Further comparisons, where rounding may have decided the first one."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from ..judging.batches import other_values, rotated, seeded, shifted
from ..judging.trial import Trial
from ..records import Record, Status
from ..tensors import casting, dense, is_narrow

_KINK = "rounding moved some gradients, which are right in more bits"
_UNDERFLOW = "some gradients underflow in float16, and are right once the loss is scaled"
_ILL_CONDITIONED = "rounding moves some tensors too far to tell, and they are right on other values"
_MARGINAL, _FAR = 4, 1000  # times a gradient's bound
_LOSS_SCALES = (2**12, 2**8, 2**4)
_SHIFTS = (1, 2, 3)
_HEADROOM = 16  # with which a scale reaches the first one of a GradScaler


@dataclass(frozen=True)
class Doubts:
    """``compare`` gives None if eager has no answer."""

    compare: Callable[[Trial], Record | None]
    keeps_values: bool = False  # since they are what is being tried

    def of_the_example(self, record: Record, trial: Trial) -> Record:
        """Only its own kernels can settle it, since no other comparison vouches for them."""
        if not (record.causes and all(c.kind == "ill-conditioned" for c in record.causes)):
            return self._without_underflow(record, trial, self._without_kinks)
        other = _settled(record, self._on_like_values(trial))
        return _excused(record, _ILL_CONDITIONED) if other.status is Status.PASS else record

    def of_a_variant(self, record: Record, trial: Trial) -> Record:
        return self._without_underflow(record, trial, self._in_more_bits)

    def of_a_block(self, record: Record, trial: Trial) -> Record:
        if record.status is not Status.NO_SIGNAL:
            return self._without_underflow(record, trial, self._without_lone_kinks)
        wider = self.compare(widened(trial))
        return wider if wider and wider.status is not Status.FAIL_TO_RUN else record

    def _without_underflow(
        self, record: Record, trial: Trial, settle: Callable[[Record, Trial], Record]
    ) -> Record:
        """Training in float16 scales its loss, since kernels lose tiny gradients in unlike ways."""
        record = settle(record, trial)
        is_float16 = trial.precision is torch.float16
        if not (is_float16 and _only_gradients_within(record, _FAR) and (scaled := _scaled(trial))):
            return record
        again = self.compare(scaled)
        if not again or settle(again, scaled).status is not Status.PASS:
            return record
        # A fault of the first calls alone would be gone by now too, whatever the scale.
        unscaled = self.compare(trial)
        return _excused(record, _UNDERFLOW) if unscaled and unscaled.causes else record

    def _in_more_bits(self, record: Record, trial: Trial) -> Record:
        """Rounding may decide the answer here, but not in more bits or on other values."""
        if not _is_open(record):
            return self._without_kinks(record, trial)
        if _is_marginal(record) and is_narrow(trial.precision):
            again = self._on_seeded_values(trial)
            if again and again.status is Status.FAIL_ACCURACY:
                return record  # more bits would mean other kernels, and excuse these
        wider = trial
        while wider.precision is not torch.float64 and _is_open(record):
            wider = widened(wider)
            record = _settled(record, _as_to(record, self.compare(wider)))
        if record.status is Status.NO_SIGNAL:
            record = _settled(record, self._on_seeded_values(trial))
        return record

    def _without_kinks(self, record: Record, trial: Trial) -> Record:
        """One value that rounds to the other side of a ReLU moves every gradient before it.

        Unlike a fault, that shows neither on other values nor on the same ones in more bits. The
        bound for 16 bits already allows for many such values, so there is little more to excuse.
        """
        narrow = is_narrow(trial.precision)
        may_be_one = _only_gradients_within(record, _MARGINAL if narrow else _FAR)
        if not may_be_one or trial.precision is torch.float64:
            return record
        other = self._on_like_values(trial)
        is_near = other and (other.status is Status.PASS or (_is_marginal(other) and not narrow))
        return self._unless_right_in_more_bits(record, trial) if is_near else record

    def _without_lone_kinks(self, record: Record, trial: Trial) -> Record:
        """A block's references seldom meet a kink, so its bounds allow for none.

        Other values may meet one of their own, but a fault shows on all of them.
        """
        if not _only_gradients_within(record, _FAR) or trial.precision is torch.float64:
            return record
        for by in _SHIFTS:
            batches = (other_values(shifted(batch, by)) for batch in trial.batches)
            if _passes(record, self.compare(trial.of(batches))):
                return self._unless_right_in_more_bits(record, trial)
        return record

    def _unless_right_in_more_bits(self, record: Record, trial: Trial) -> Record:
        is_right = _passes(record, self.compare(widened(trial)))
        return _excused(record, _KINK) if is_right else record

    def _on_like_values(self, trial: Trial) -> Record | None:
        """Quite other ones may leave a faulty part idle."""
        batches = map(other_values, map(rotated, trial.batches))
        return None if self.keeps_values else self.compare(trial.of(batches))

    def _on_seeded_values(self, trial: Trial) -> Record | None:
        return None if self.keeps_values else self.compare(trial.of(map(seeded, trial.batches)))


def widened(trial: Trial) -> Trial:
    """The same in more bits, where rounding hides less."""
    wide = "float32" if is_narrow(trial.precision) else "float64"
    wider = trial.cast_to(casting(getattr(torch, wide)), dtype=wide)
    if wide == "float64":  # its own rounding does not matter, and no reference could tell it
        tolerance = trial.model.tolerance or torch.finfo(torch.float32).eps
        wider.model = replace(trial.model, tolerance=tolerance)
    return wider


def _scaled(trial: Trial) -> Trial | None:
    """With the largest scale of the loss that leaves eager far from an overflow."""
    scaled = trial.of(trial.batches)
    for scale in _LOSS_SCALES:
        scaled.loss_scale = scale * _HEADROOM
        with suppress(Exception):  # a model may refuse a gradient that has overflowed
            if all(dense(each).isfinite().all() for each in scaled.observe().gradients.values()):
                scaled.loss_scale = scale
                return scaled
    return None


def _excused(record: Record, note: str) -> Record:
    return replace(record, status=Status.PASS, causes=(), notes=(*record.notes, note))


def _is_open(record: Record) -> bool:
    return record.status is Status.NO_SIGNAL or _is_marginal(record)


def _settled(doubt: Record, by: Record | None) -> Record:
    by = _as_to(doubt, by) if by and _is_open(by) else by
    return by if by and by.status in (Status.PASS, Status.FAIL_ACCURACY) else doubt


def _as_to(doubt: Record, second: Record | None) -> Record | None:
    """A tensor that has passed is not undone by a new doubt, nor by kernels that nobody runs."""
    if not (second and second.status in (Status.FAIL_ACCURACY, Status.NO_SIGNAL)):
        return second
    doubted = {cause.tensor for cause in doubt.causes}
    causes = tuple(cause for cause in second.causes if cause.tensor in doubted)
    return replace(second, status=second.status if causes else Status.PASS, causes=causes)


def _passes(doubt: Record, second: Record | None) -> bool:
    second = _as_to(doubt, second)
    return bool(second and second.status is Status.PASS)


def _is_marginal(record: Record) -> bool:
    """On equal values, a gradient's terms all round the same way, which nudging does not show."""
    return _only_gradients_within(record, _MARGINAL)


def _only_gradients_within(record: Record, times: int) -> bool:
    return record.status is Status.FAIL_ACCURACY and all(
        cause.role == "gradient" and (cause.error or math.inf) <= times * (cause.bound or 0)
        for cause in record.causes
    )
