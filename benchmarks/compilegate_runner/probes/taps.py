"""Reading, or dictating, what each layer of a block is given and gives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..tensors import is_real


def layers_of(block: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The modules that have weights of their own."""
    for path, module in block.named_modules():
        if any(weight is not None for weight in module._parameters.values()):
            yield path, module


class Taps:
    """Blocks that one ``Taps`` has opened look alike to dynamo, and so share their code."""

    def __init__(self) -> None:
        self.seen: dict[str, Tensor] = {}
        self.dictated: Mapping[str, Tensor] = {}
        self._classes: dict[type, type] = {}

    def open(self, block: nn.Module) -> nn.Module:
        """Changes the block. A hook would not do: dynamo guards on each hook's own number."""
        for path, layer in layers_of(block):
            kind = type(layer)
            if kind in self._classes.values():  # one that blocks share
                self._classes[kind] = kind
            elif kind not in self._classes:
                self._classes[kind] = self._tapped(kind)
            layer.__class__, vars(layer)["tapped_as"] = self._classes[kind], path
        return _Opened(block, self)

    def _tapped(self, kind: Any) -> type:
        taps = self

        @functools.wraps(kind.forward)
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = (taps.passing(f"{self.tapped_as}:input", args[0]), *args[1:])
            return taps.passing(f"{self.tapped_as}:output", kind.forward(self, *args, **kwargs))

        return type(kind.__name__, (kind,), {"forward": forward})

    def passing(self, name: str, value: Any) -> Any:
        if not (isinstance(value, Tensor) and is_real(value) and not value.is_nested):
            return value
        while name in self.seen:  # a layer that is called again
            name += "'"
        # Inductor drops a clone. torch 2.11 then returns one tensor as both this and the block's
        # output, which so loses its gradient.
        self.seen[name] = value.detach().neg().neg()
        if name not in self.dictated:
            return value
        if value.shape != self.dictated[name].shape:
            return value
        dictated = torch.empty_like(value).copy_(self.dictated[name])
        if not value.requires_grad:  # of a language model's logits, each copy takes gigabytes
            return dictated
        # The dictated value exactly, with the gradient of the computed one.
        return dictated + (value - value.detach()).nan_to_num(0.0)


class _Opened(nn.Module):
    def __init__(self, block: nn.Module, taps: Taps) -> None:
        super().__init__()
        self.block, self.taps = block, taps

    def forward(self, dictated: Mapping[str, Tensor], /, *args: Any, **kwargs: Any) -> Any:
        self.taps.seen, self.taps.dictated = {}, dictated
        result = self.block(*args, **kwargs)
        seen, self.taps.seen, self.taps.dictated = self.taps.seen, {}, {}
        return seen, result
