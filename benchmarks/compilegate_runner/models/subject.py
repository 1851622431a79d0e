"""A module together with the arguments to call it with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import torch

from ..nests import leaves
from ..tensors import is_real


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

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Each is named by its position or keyword and its path within."""
        arguments = {**{str(index): arg for index, arg in enumerate(self.args)}, **self.kwargs}
        for key, argument in arguments.items():
            yield from leaves(argument, key, actors=False)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves() if isinstance(leaf, torch.Tensor)}


class Cases(torch.nn.ModuleList):
    """The modules of a factory whose cases have different ones."""


@dataclass(frozen=True)
class Subject:
    """``more_inputs`` are its other cases. Where ``training`` or ``dropout`` is None, that is kept.

    ``usual_dropout`` is the rate for a dropout layer that has none, when dropout is turned on.
    """

    module: torch.nn.Module
    inputs: Inputs
    batch_size: int
    loss: Callable[[Any], torch.Tensor] | None = None
    script: Callable[[Any], Any] | None = None
    more_inputs: tuple[Inputs, ...] = ()
    training: bool | None = None
    dropout: bool | None = None
    usual_dropout: float = 0.0
    made_live: bool = False  # its inputs require a gradient only because we asked
    # Gives a change for each global that a recorded call had otherwise. Closing one undoes it.
    surround: Callable[[], list[Callable[[], ExitStack]]] = list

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
        tensors = [*torch.nn.Module.parameters(self.module), *inputs]  # which a model may override
        return {tensor.dtype for tensor in tensors if is_real(tensor)}


def member_of(module: torch.nn.Module, inputs: Inputs) -> torch.nn.Module:
    return module if inputs.member is None else module.get_submodule(str(inputs.member))
