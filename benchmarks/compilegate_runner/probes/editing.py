"""Making other inputs from an example."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ..models.subject import Inputs
from ..nests import map_tensors
from ..tensors import is_plain, is_real


def editable(example: Inputs) -> dict[str, Tensor]:
    """The distinct input tensors of an ordinary kind, by name."""
    distinct: dict[int, tuple[str, Tensor]] = {}
    again = example.tensors()  # a Python number or an array becomes a new tensor each time
    for name, tensor in example.tensors().items():
        if tensor is again[name] and is_plain(tensor) and tensor.numel():
            distinct.setdefault(id(tensor), (name, tensor))
    return dict(distinct.values())


def replaced(example: Inputs, changes: Mapping[str, Tensor]) -> Inputs:
    tensors = example.tensors()
    new = {
        id(tensors[name]): tensor.detach().requires_grad_(
            tensors[name].requires_grad and (is_real(tensor) or tensor.is_complex())
        )
        for name, tensor in changes.items()
    }
    edited: Inputs = map_tensors(example, lambda tensor: new.get(id(tensor), tensor))
    return edited


def filled(like: Tensor, values: Tensor | float) -> Tensor:
    """With the layout that ``like`` has, so that no new graph is needed."""
    if 0 in like.stride():
        return torch.empty_like(like).copy_(torch.as_tensor(values))
    blank = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    return blank.copy_(torch.as_tensor(values, dtype=like.dtype).detach())


def with_one(like: Tensor, value: float) -> Tensor:
    """A copy with one element, in the middle, changed."""
    changed = filled(like, like)
    changed[tuple(size // 2 for size in like.shape)] = value
    return changed
