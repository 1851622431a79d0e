"""A module together with the arguments to call it with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import torch

from ..tensors import leaves


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    made: str = ""  # how these differ from the model's own, if they do
    member: int | None = None  # which of a factory's modules they are for, if it has several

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


class Cases(torch.nn.ModuleList):
    """The modules of a factory whose cases have different ones."""


@dataclass(frozen=True)
class Subject:
    """``more_inputs`` are its other cases, and ``dropout_rates`` those that were set to zero."""

    module: torch.nn.Module
    inputs: Inputs
    batch_size: int
    loss: Callable[[Any], torch.Tensor] | None = None
    script: Callable[[Any], Any] | None = None
    more_inputs: tuple[Inputs, ...] = ()
    dropout_rates: Mapping[tuple[str, str], float] = field(default_factory=dict)

    @property
    def examples(self) -> tuple[Inputs, ...]:
        return self.inputs, *self.more_inputs

    @property
    def has_example(self) -> bool:
        """A model that comes with a script need have none."""
        return bool(self.inputs.args or self.inputs.kwargs or not self.script)

    def each_case(self) -> list[Subject]:
        return [replace(self, inputs=inputs, more_inputs=()) for inputs in self.examples]

    @property
    def code(self) -> CodeType | None:
        """That of the function which a call starts in."""
        module = member_of(self.module, self.inputs)
        start = vars(module).get("function", module.forward)
        return getattr(inspect.unwrap(start), "__code__", None)

    def float_types(self) -> set[torch.dtype]:
        """Those of its weights and inputs."""
        inputs = (tensor for example in self.examples for tensor in example.tensors().values())
        tensors = [*self.module.parameters(), *inputs]
        return {tensor.dtype for tensor in tensors if tensor.is_floating_point()}


def member_of(module: torch.nn.Module, inputs: Inputs) -> torch.nn.Module:
    return module if inputs.member is None else module.get_submodule(str(inputs.member))
