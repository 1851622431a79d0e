"""Everything that one run of a model produced or changed, by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ..nests import leaves
from ..records import Cause


class Key(NamedTuple):
    """Which tensor. ``kind`` is output, loss, state or gradient, or what an optimizer changes.

    ``holder`` says where the tensor is kept, or the one whose gradient it is. ``when`` is the point
    in a script at which it was read.
    """

    kind: str
    path: str
    step: int | None = None
    holder: str = ""
    when: str = ""

    @property
    def name(self) -> str:
        if self.kind == "gradient":
            name = f"gradient of {'input ' if self.holder == 'input' else ''}{self.path}"
        else:
            name = f"{self.holder} {self.path}".lstrip()
        return f"{self.when}, {name}" if self.when else name

    def __str__(self) -> str:
        return f"step {self.step}: {self.name}" if self.step else self.name

    def cause(self, kind: str, problem: str, **figures: Any) -> Cause:
        figures.update(role=self.kind, holder=self.holder, path=self.path)
        return Cause(f"{self}: {problem}", kind, self.step, self.name, **figures)


class Layout(NamedTuple):
    """A dimension of size one has no stride to speak of."""

    strides: tuple[int | None, ...]
    requires_grad: bool
    aliases: frozenset[str]


@dataclass
class Observation:
    """``state`` holds every tensor that changed, and ``initial`` what each was before the run.

    What an optimizer has moved is as noisy as the gradients that moved it, and is among them.
    """

    outputs: dict[Key, Any] = field(default_factory=dict)
    losses: dict[Key, Tensor] = field(default_factory=dict)
    gradients: dict[Key, Any] = field(default_factory=dict)
    state: dict[Key, Tensor] = field(default_factory=dict)
    initial: dict[Key, Tensor] = field(default_factory=dict)
    layouts: dict[Key, Layout] = field(default_factory=dict)
    drew_random_numbers: bool = False
    passed_through: set[Key] = field(default_factory=set)
    unowned_weights: int = 0
    keeps_a_graph: bool = False  # in some tensor that was a leaf before
    stored: set[Key] = field(default_factory=set)  # by a call whose loss has only some terms
    terms: tuple[Key, ...] = ()  # the tensors that our own loss of the first call can have

    def keep_outputs(self, output: Any, name: str, step: int | None) -> dict[Key, Any]:
        """Keep a copy of each part of an output, and give the parts themselves."""
        parts = {Key("output", path, step): leaf for path, leaf in leaves(output, name)}
        for key, leaf in parts.items():
            self.outputs[key] = leaf.detach().clone() if isinstance(leaf, Tensor) else leaf
        return parts

    def blank_out(self, masks: Mapping[Key, Tensor]) -> None:
        for values in (self.outputs, self.state, self.losses, self.gradients):
            for key in masks.keys() & values.keys():
                if getattr(values[key], "shape", None) == masks[key].shape:
                    values[key] = values[key].masked_fill(masks[key].to(values[key].device), 0)

    def values(self) -> dict[Key, Any]:
        return {**self.outputs, **self.state, **self.losses, **self.gradients}

    def tensors(self) -> dict[Key, Tensor]:
        values = self.values().items()
        return {key: value for key, value in values if isinstance(value, Tensor) and value.numel()}
