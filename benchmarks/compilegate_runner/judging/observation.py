"""Everything that one run of a model produced or changed, by name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ..records import Cause
from ..tensors import leaves


class Key(NamedTuple):
    """``kind`` is output, loss, state or gradient, or what a script's optimizer changes."""

    kind: str
    name: str
    step: int | None = None

    def __str__(self) -> str:
        return f"step {self.step}: {self.name}" if self.step else self.name

    def cause(self, kind: str, problem: str, **figures: Any) -> Cause:
        return Cause(f"{self}: {problem}", kind, self.step, self.name, **figures)


class Layout(NamedTuple):
    """A dimension of size one has no stride to speak of."""

    strides: tuple[int | None, ...]
    requires_grad: bool
    aliases: frozenset[str]


@dataclass
class Observation:
    """``state`` holds the inputs, buffers and parameters that changed."""

    outputs: dict[Key, Any] = field(default_factory=dict)
    losses: dict[Key, Tensor] = field(default_factory=dict)
    gradients: dict[Key, Any] = field(default_factory=dict)
    state: dict[Key, Tensor] = field(default_factory=dict)
    layouts: dict[Key, Layout] = field(default_factory=dict)
    drew_random_numbers: bool = False
    passed_through: set[Key] = field(default_factory=set)
    unowned_weights: int = 0

    def keep_outputs(self, output: Any, name: str, step: int | None) -> dict[Key, Any]:
        """Keep a copy of each part of an output, and give the parts themselves."""
        parts = {Key("output", path, step): leaf for path, leaf in leaves(output, name)}
        for key, leaf in parts.items():
            self.outputs[key] = leaf.detach().clone() if isinstance(leaf, Tensor) else leaf
        return parts

    def values(self) -> dict[Key, Any]:
        return {**self.outputs, **self.state, **self.losses, **self.gradients}

    def tensors(self) -> dict[Key, Tensor]:
        values = self.values().items()
        return {key: value for key, value in values if isinstance(value, Tensor) and value.numel()}
