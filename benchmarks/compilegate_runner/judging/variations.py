"""Ways to vary an eager run, so as to learn how exact its results are."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .. import devices
from ..nests import leaves
from ..protocol import SEED
from ..tensors import Change, is_narrow, is_plain, is_real


def to_fp64(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64, copy=True) if is_real(tensor) else tensor.clone()


def nudged(seed: int, roundings: float, precision: torch.dtype) -> Change:
    """Moves each value by a rounding error of the arithmetic. A coarser type cannot move so."""
    generators: dict[torch.device, torch.Generator] = {}

    def nudge(tensor: Tensor) -> Tensor:
        device, epsilon = tensor.device, torch.finfo(precision).eps
        if not (is_real(tensor) and is_plain(tensor)) or torch.finfo(tensor.dtype).eps > epsilon:
            return tensor.clone()
        step = roundings * (epsilon / 2 if is_narrow(precision) else 8 * epsilon)
        generator = generators.setdefault(device, torch.Generator(device).manual_seed(SEED + seed))
        factor = torch.randn(tensor.shape, generator=generator, device=device)
        factor = factor.to(torch.promote_types(factor.dtype, tensor.dtype)).mul_(step).add_(1)
        moved = (tensor * factor).to(tensor.dtype)
        return torch.where(moved.isfinite(), moved, tensor)

    return nudge


class SameRandomNumbers(TorchDispatchMode):
    """Stops an fp64 run that draws in fp64: other numbers would pass for eager's rounding error."""

    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **(kwargs or {}))
        before = devices.random_state(self._device)
        result = func(*args, **(kwargs or {}))
        drew = not all(map(torch.equal, before, devices.random_state(self._device)))
        if drew and any(
            getattr(leaf, "dtype", None) is torch.float64 for _, leaf in leaves(result, "")
        ):
            raise RuntimeError("it would draw other random numbers")
        return result
