"""Finding the results that torch leaves open, by running eager with one choice and with another."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..tensors import is_plain
from .observation import Key
from .trial import Trial

aten = torch.ops.aten
_ALLOCATORS = (
    *(aten.empty, aten.empty_like, aten.empty_strided),
    *(aten.new_empty, aten.new_empty_strided),
)
_RANKINGS = (
    *(aten.sort.default, aten.sort.stable, aten.topk.default, aten.kthvalue.default),
    *(aten.median.dim, aten.nanmedian.dim, aten.mode.default),
)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class _Choosing(TorchDispatchMode):
    def __init__(self, *, otherwise: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.otherwise, self.had_a_choice = otherwise, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.choose(func(*args, **(kwargs or {})), func, args, kwargs or {})

    def choose(self, result: Any, func: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


class _NewMemory(_Choosing):
    """It may hold anything."""

    def choose(self, result: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if func.overloadpacket in _ALLOCATORS and is_plain(result) and result.numel():
            # Never NaN, which would also mark whatever gives it a weight of zero.
            result.fill_(self.otherwise * (96 if result.is_floating_point() else 1))
            self.had_a_choice = True
        return result


class _NewMemoryAndCasts(_NewMemory):
    """A NaN or an infinity may become any integer."""

    def choose(self, result: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if func in (aten._to_copy.default, aten.copy_.default) and is_plain(result):
            source, whole = args[func is aten.copy_.default], result.dtype in _INTEGERS
            if whole and is_plain(source) and not (finite := source.double().isfinite()).all():
                result.masked_fill_(~finite.to(result.device), 127 * self.otherwise)
                self.had_a_choice = True
        return super().choose(result, func, args, kwargs)


class _Ties(_Choosing):
    """Unless a sort is stable, equal elements may come in any order."""

    def choose(self, result: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if not (func in _RANKINGS and self.otherwise and args[0].dim()) or kwargs.get("stable"):
            return result
        names = (argument.name for argument in func._schema.arguments)
        dim = {**dict(zip(names, args, strict=False)), **kwargs}.get("dim", -1)
        values, from_the_end = func(args[0].flip(dim), *args[1:], **kwargs)
        indices = args[0].shape[dim] - 1 - from_the_end
        self.had_a_choice |= not indices.equal(result[1])
        return values, indices


def undefined(trial: Trial) -> dict[Key, Tensor]:
    """A mask for each tensor with elements that come from unwritten memory or a cast of NaN."""
    for choices in (_NewMemoryAndCasts, _NewMemory):
        with suppress(Exception):  # the other choice may give no valid index, say
            return _moved_by(choices, trial)
    return {}


def _moved_by(choices: type[_Choosing], trial: Trial) -> dict[Key, Tensor]:
    with choices(otherwise=True) as choosing:
        seen = trial.observe()
    if not choosing.had_a_choice:
        return {}
    with choices(otherwise=False):
        usual = trial.observe().tensors()
    masks = {
        key: mask
        for key, tensor in seen.tensors().items()
        if is_plain(tensor) and tensor.shape == usual[key].shape
        if (mask := _differ(tensor, usual[key])).any()
    }
    return masks and {**masks, **dict.fromkeys(seen.losses, torch.tensor(True))}


def orders_of_ties(trial: Trial) -> list[TorchDispatchMode]:
    """Modes in which eager may rightly give other results. There are none without ties."""
    reverse = _Ties(otherwise=True)
    with suppress(Exception), reverse:
        trial.observe()
    # Under any mode, as when it is compiled, `quantile` sorts where it would otherwise select.
    return [_Ties(otherwise=False), reverse] if reverse.had_a_choice else []


def _differ(one: Tensor, other: Tensor) -> Tensor:
    """By more than atomic additions may."""
    if not one.is_floating_point():
        return one != other
    return ~one.double().isclose(other.double(), rtol=1e-3, equal_nan=True)
