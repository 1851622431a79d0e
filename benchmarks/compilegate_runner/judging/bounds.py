"""How far one floating-point tensor may be from its reference. docs/verdicts.md has the rule."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..tensors import dense, is_narrow

_MEDIAN_SAMPLE = 65_521
_MASKS = (1e8, 6e4)  # what a mask constant is at least, and at least in float16
_TOO_LARGE_TO_SQUARE = 1e150
_LEEWAY = 3  # times an element's own jump, since several may add up in it


@dataclass(frozen=True)
class Size:
    """The size of a tensor or an error: overall, at its worst element, and slice by slice."""

    totals: Tensor
    slices: tuple[Tensor, ...]

    # Read lazily: on an accelerator, each read waits for the device.
    @cached_property
    def rms(self) -> float:
        return float(self.totals[0])

    @cached_property
    def peak(self) -> float:
        return float(self.totals[1])

    @classmethod
    def of(cls, values: Tensor) -> Size:
        squares, dims = values.square(), range(values.dim())
        slices = [
            squares.mean([other for other in dims if other != dim]).sqrt()
            for dim in (dims if values.dim() > 1 else ())
        ]
        return cls(torch.stack([squares.mean(), squares.max()]).sqrt(), tuple(slices))

    def widest(self, other: Size) -> Size:
        slices = tuple(map(torch.maximum, self.slices, other.slices))
        return Size(torch.maximum(self.totals, other.totals), slices)


@dataclass(frozen=True)
class Excess:
    where: str
    error: float
    bound: float


def relative_floor(dtype: torch.dtype) -> float:
    """The relative error that reordering alone can cause, however exact eager happened to be."""
    return (2 if is_narrow(dtype) else 128) * torch.finfo(dtype).eps


def margin(count: int) -> float:
    """How many times eager's error is allowed. Few elements estimate that error poorly."""
    return float(3 + 9 / count**0.5)


def finite(tensor: Tensor) -> Tensor:
    return _wide_copy(tensor).nan_to_num_(0.0, 0.0, 0.0)


def _wide_copy(tensor: Tensor) -> Tensor:
    """To be changed in place: of a language model's logits, each further copy takes gigabytes."""
    return dense(tensor).to(torch.float64, copy=True)


class Bound:
    """The limits for one tensor: eager's own error times a margin, plus a relative floor."""

    def __init__(self, reference: Tensor, eager: Tensor, floor: float, gradient: bool) -> None:
        self.exact = dense(reference)
        usable = self.exact.isfinite() & ~_is_a_wider_mask(self.exact, dense(eager))
        self.reference = self.exact if usable.all() else self.exact.where(usable, dense(eager))
        self._shrink = _mask_factors(self.reference)
        self.floor = floor
        self.gradient = gradient
        self.scale = Size.of(self._magnitudes())
        self._leeway: Tensor | None = None
        self.noise = self.distance(eager)
        self.slack = 0.0

    def distance(self, tensor: Tensor) -> Size:
        return Size.of(self._error(tensor))

    def allow(self, noise: Size) -> None:
        self.noise = self.noise.widest(noise)

    def allow_in_place(self, tensor: Tensor) -> None:
        """Each element may be off as this tensor's is, which excuses none of the others."""
        leeway = _LEEWAY * self._raw_error(tensor).abs_()
        self._leeway = leeway if self._leeway is None else leeway.maximum(self._leeway)

    @property
    def overall(self) -> float:
        allowed = margin(self.reference.numel()) * self.noise.rms
        return allowed + self.floor * self.scale.rms + self.slack

    @property
    def can_fail(self) -> bool:
        """Would a tensor of zeros be rejected?"""
        if self._leeway is None:
            return self.overall < self.scale.rms
        return self.overall < self.distance(torch.zeros_like(self.reference)).rms

    def excess(self, tensor: Tensor) -> Excess | None:
        error = self._error(tensor)
        size = Size.of(error)
        if size.rms > self.overall:
            return Excess("RMS error", size.rms, self.overall)
        return self._worst_slice(size) or self._worst_element(error)

    def _error(self, tensor: Tensor) -> Tensor:
        error = self._raw_error(tensor)
        return error if self._leeway is None else (error.abs_() - self._leeway).clamp_(min=0)

    def _raw_error(self, tensor: Tensor) -> Tensor:
        error = _wide_copy(tensor).sub_(self.reference).nan_to_num_(0.0, 0.0, 0.0)
        return error.mul_(self._shrink)

    def _magnitudes(self) -> Tensor:
        return finite(self.reference).abs_().mul_(self._shrink)

    def _worst_slice(self, size: Size) -> Excess | None:
        for dim, errors in enumerate(size.slices):
            noise, scale = self.noise.slices[dim], self.scale.slices[dim]
            # An activation that lands on the other side of a ReLU moves one row of a gradient by
            # much, and it can be any row. Forward errors are spread evenly.
            shared = float(noise.max()) if self.gradient else _typical(noise)
            bounds = margin(self.reference.numel() // len(errors)) * noise.clamp(min=shared)
            bounds += self.floor * scale.clamp(min=_typical(scale)) + self.slack
            index = int((errors - bounds).argmax())
            if errors[index] > bounds[index]:
                where = f"RMS error at index {index} of dimension {dim}"
                return Excess(where, float(errors[index]), float(bounds[index]))
        return None

    def _worst_element(self, error: Tensor) -> Excess | None:
        magnitude = self._magnitudes()
        shared = 2 * margin(error.numel()) * self.noise.peak + self.slack
        bounds = magnitude.add_(4 * _typical(magnitude)).mul_(self.floor).add_(shared).flatten()
        over = error.abs_().flatten().sub_(bounds)
        index = int(over.argmax())
        if over[index] <= 0:
            return None
        bound = float(bounds[index])
        position = [int(each) for each in torch.unravel_index(torch.tensor(index), error.shape)]
        return Excess(f"error at {position}", float(over[index]) + bound, bound)


def _is_a_wider_mask(reference: Tensor, eager: Tensor) -> Tensor:
    """Under autocast, ``finfo(x.dtype).min`` is another number in a reference run."""
    huge = eager.abs() >= min(_MASKS)
    return huge & (reference.abs() / 2 > eager.abs()) if huge.any() else huge


def _mask_factors(reference: Tensor) -> Tensor | float:
    """Factors that bring mask constants, such as -1e30, down to the size of the real values."""
    magnitudes = reference.abs().nan_to_num_(0.0, 0.0, 0.0)
    peak = float(magnitudes.max()) if magnitudes.numel() else 0.0
    for least in (least for least in _MASKS if least <= peak):
        huge = magnitudes >= least
        largest = float(magnitudes.masked_fill(huge, 0).max()) or float(peak > _TOO_LARGE_TO_SQUARE)
        if 0 < largest < 1e-3 * float(magnitudes[huge].min()):
            return torch.where(huge, largest / magnitudes.double(), 1.0)
    return 1.0


def _typical(magnitudes: Tensor) -> float:
    """The median of the non-zero values, which neither a mask constant nor sparsity can skew."""
    flat = magnitudes.flatten()
    sample = flat[:: len(flat) // _MEDIAN_SAMPLE | 1]
    sample = sample[sample > 0]
    return float(sample.sort().values[len(sample) // 2]) if len(sample) else 0.0
