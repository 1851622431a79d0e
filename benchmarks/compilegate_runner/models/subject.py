"""A module together with the arguments to call it with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from ..tensors import leaves


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    made: str = ""  # how these differ from the model's own, if they do

    @classmethod
    def of(cls, value: Any) -> Inputs:
        if isinstance(value, Mapping):
            return cls((), dict(value))
        if isinstance(value, torch.Tensor):
            return cls((value,), {})
        if isinstance(value, (tuple, list)):
            return cls(tuple(value), {})
        raise TypeError(f"inputs must be a tuple or a dict, not {type(value).__name__}")

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every tensor, named by its position or keyword and its path within."""
        arguments = {**{str(index): arg for index, arg in enumerate(self.args)}, **self.kwargs}
        return {
            name: leaf
            for key, argument in arguments.items()
            for name, leaf in leaves(argument, key)
            if isinstance(leaf, torch.Tensor)
        }


@dataclass(frozen=True)
class Subject:
    module: torch.nn.Module
    inputs: Inputs
    batch_size: int
    loss: Callable[[Any], torch.Tensor] | None = None

    @property
    def code(self) -> CodeType | None:
        """That of the function which a call starts in."""
        start = vars(self.module).get("function", self.module.forward)
        return getattr(inspect.unwrap(start), "__code__", None)

    def float_types(self) -> set[torch.dtype]:
        """Those of its weights and inputs."""
        tensors = [*self.module.parameters(), *self.inputs.tensors().values()]
        return {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
