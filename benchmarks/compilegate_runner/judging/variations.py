"""Ways to vary an eager run, so as to learn how exact its results are."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .. import devices
from ..failures import is_out_of_memory
from ..nests import leaves
from ..protocol import SEED
from ..tensors import Change, is_narrow, is_plain, is_real

_NO_ARITHMETIC = {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded}


def to_fp64(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64, copy=True) if is_real(tensor) else tensor.clone()


def with_the_limits_of(own: Collection[torch.dtype]) -> AbstractContextManager[object]:
    """A model that asks for its type's epsilon would compute something else in fp64."""
    finfo = torch.finfo
    finest = min(own, key=lambda kind: finfo(kind).eps, default=torch.float32)

    def limits(*kinds: torch.dtype) -> torch.finfo:
        return finfo(*(finest if kind is torch.float64 else kind for kind in kinds))

    return mock.patch.object(torch, "finfo", limits)


def nudged(seed: int, roundings: float, precision: torch.dtype) -> Change:
    """Moves each value by a rounding error of the arithmetic. A coarser type cannot move so."""
    generators: dict[torch.device, torch.Generator] = {}

    def nudge(tensor: Tensor) -> Tensor:
        device, epsilon = tensor.device, torch.finfo(precision).eps
        if not (is_real(tensor) and is_plain(tensor)) or torch.finfo(tensor.dtype).eps > epsilon:
            return tensor.clone()
        step = roundings * _rounding(precision)
        generator = generators.setdefault(device, torch.Generator(device).manual_seed(SEED + seed))
        factor = torch.randn(tensor.shape, generator=generator, device=device)
        factor = factor.to(torch.promote_types(factor.dtype, tensor.dtype)).mul_(step).add_(1)
        moved = (tensor * factor).to(tensor.dtype)
        return torch.where(moved.isfinite(), moved, tensor)

    return nudge


def _rounding(precision: torch.dtype) -> float:
    return torch.finfo(precision).eps * (0.5 if is_narrow(precision) else 8)


class RoundingOtherwise(TorchDispatchMode):
    """Moves each result that an op had to round. Exact ones stay, and equal ones stay equal."""

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seed, self._sign = seed, sign

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        exact = None
        if not func.is_view and _NO_ARITHMETIC.isdisjoint(func.tags):
            with _if_it_can():
                wide_args, wide_kwargs = pytree.tree_map_only(Tensor, to_fp64, (args, kwargs or {}))
                exact = func(*wide_args, **wide_kwargs)
        result = func(*args, **(kwargs or {}))
        with _if_it_can():
            pytree.tree_map_(self._move, result, exact)
        return result

    def _move(self, result: Any, exact: Any) -> None:
        if isinstance(exact, Tensor) and is_real(result):
            scrambled = (result.double().abs().frexp()[0] * 1e9 * self._seed).sin().sign()
            factor = 1 + self._sign * scrambled * _rounding(result.dtype)
            moved = (result * factor).to(result.dtype)
            result.copy_(moved.where((exact != result) & moved.isfinite(), result))


@contextmanager
def _if_it_can() -> Iterator[None]:
    """An op may have no wider form, and a tensor may be of a kind that has no arithmetic."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise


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
