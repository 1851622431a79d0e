"""Finding the elements that a model allocates and never writes, which may hold anything."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..tensors import is_plain
from .observation import Key
from .trial import Trial

_ALLOCATORS = frozenset(
    getattr(torch.ops.aten, name)
    for name in ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
)


class _Filling(TorchDispatchMode):
    """Fills new memory with zeros, or else marks it: with NaN, or with ones in a whole type."""

    def __init__(self, *, marks: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._marks, self.filled = marks, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in _ALLOCATORS and is_plain(result) and result.numel():
            result.fill_(torch.nan if self._marks and result.is_floating_point() else self._marks)
            self.filled = True
        return result


def unwritten(trial: Trial) -> dict[Key, Tensor]:
    """A mask for each of eager's tensors that has such elements, or depends on them."""
    with suppress(Exception):  # the marks may be no valid indices, say
        with _Filling(marks=True) as filling:
            marked = trial.observe()
        if filling.filled:
            with _Filling(marks=False):
                clean = trial.observe().tensors()
            masks = {
                key: one.isnan() & ~other.isnan() if one.is_floating_point() else one != other
                for key, one in marked.tensors().items()
                if is_plain(one) and one.shape == (other := clean[key]).shape
            }
            if masks := {key: mask for key, mask in masks.items() if mask.any()}:
                return {**masks, **dict.fromkeys(marked.losses, torch.tensor(True))}
    return {}
