"""The loss that we make up where the user gives none."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..nests import leaves
from ..protocol import SEED
from ..tensors import flattened
from .observation import Key


def terms_of(output: Any, kept: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
    """A seeded random projection of each tensor: unlike a mean, it reaches every element."""
    outputs = enumerate(leaves(output, "output"))
    seeded = {Key("output", path): (index, leaf) for index, (path, leaf) in outputs}
    seeded.update({key: (zlib.crc32(key.name.encode()), kept[key]) for key in kept})
    return {
        key: _project(leaf, seed)
        for key, (seed, leaf) in seeded.items()
        if isinstance(leaf, Tensor) and leaf.requires_grad and leaf.numel()
    }


def _project(output: Tensor, seed: int) -> Tensor:
    values = output if output.is_nested or output.layout is torch.strided else output.to_dense()
    values = flattened(values)
    values = torch.view_as_real(values.resolve_conj()).flatten() if values.is_complex() else values
    values = values if values.dtype is torch.float64 else values.float()
    generator = torch.Generator(values.device).manual_seed(SEED + seed)
    direction = torch.randn(
        len(values), generator=generator, device=values.device, dtype=torch.float32
    )
    return (values.nan_to_num(0, 0, 0) * direction).sum() / math.sqrt(len(values))


def weights_behind(tensors: Iterable[Tensor]) -> set[int]:
    """The ids of the parameters that a backward pass from these would reach."""
    waiting = [tensor.grad_fn for tensor in tensors]
    nodes = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    reached = (getattr(node, "variable", None) for node in nodes)
    return {id(weight) for weight in reached if isinstance(weight, nn.Parameter)}
