"""A model's calls as a plain list of ops, from which ops can be taken away."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from torch import Tensor

from ..protocol import Settings
from .findings import Origin


@dataclass(frozen=True, order=True)
class Ref:
    """Stands for a tensor, or for a number that differs between calls."""

    number: int
    negated: bool = field(default=False, compare=False)  # a use of a number, as in `-limit`


@dataclass(frozen=True, eq=False)
class Value:
    """A copy on the CPU. ``memory`` is the same for tensors that shared theirs.

    ``fill`` is an expression that makes other values to use in its place.
    """

    tensor: Tensor
    device: str
    memory: int
    requires_grad: bool
    weight: bool
    fill: str = ""


@dataclass(frozen=True, eq=False)
class Op:
    """``results`` has None for each part of a returned tuple that is no tensor."""

    function: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    results: tuple[Ref | None, ...]
    origin: Origin
    unpacks: bool = False
    mutates: bool = False
    with_grad: bool = True

    @cached_property
    def leaves(self) -> list[Any]:
        found: list[Any] = []
        self.mapped(found.append)
        return found

    @property
    def uses(self) -> list[Ref]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Ref)]

    @property
    def makes(self) -> list[Ref]:
        return [ref for ref in self.results if ref]

    def mapped(self, change: Callable[[Any], Any]) -> Op:
        args = map_leaves(self.args, change)
        return replace(self, args=args, kwargs=map_leaves(self.kwargs, change))


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: map_leaves(member, change) for key, member in value.items()}
    if isinstance(value, slice):
        return slice(*map_leaves((value.start, value.stop, value.step), change))
    if isinstance(value, tuple | list):
        members = [map_leaves(member, change) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return change(value)


class Aspect(Enum):
    RUNNING = auto()  # it raises, or crashes
    OUTPUT = auto()
    INPUT = auto()
    GRADIENT = auto()
    MISSING_GRADIENT = auto()
    LAYOUT = auto()
    ALIASING = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Symptom:
    """How a program fails. ``wrong`` are the outputs or inputs that show it."""

    aspect: Aspect
    wrong: tuple[Ref, ...] = ()
    tolerance: float = 0.0
    random: bool = False


@dataclass(frozen=True, eq=False)
class Program:
    """``calls`` hold what each ref was in each call of the eager model.

    ``idle`` are the results that no gradient reached, and ``switches`` are torch's settings.
    """

    ops: tuple[Op, ...]
    outputs: tuple[Ref, ...]
    calls: tuple[Mapping[Ref, Any], ...]
    settings: Settings
    idle: frozenset[Ref] = frozenset()
    switches: Mapping[str, Any] = field(default_factory=dict)
    passes: Mapping[str, str] = field(default_factory=dict)  # switches that are functions
    imports: tuple[str, ...] = ()
    symptom: Symptom = Symptom(Aspect.RUNNING)
    suspect: int = 0  # the op at which to start looking

    @cached_property
    def inputs(self) -> list[Ref]:
        """Those that differ between calls come first, and the weights last."""
        made = {ref for op in self.ops for ref in op.makes}
        used = {ref for op in self.ops for ref in op.uses} - made
        varying = (ref for ref in sorted(used) if self.constant(ref) is None)
        return sorted(varying, key=self.is_weight)

    def is_weight(self, ref: Ref) -> bool:
        return isinstance(value := self.calls[-1][ref], Value) and value.weight

    def constant(self, ref: Ref) -> float | None:
        """A number that is the same in all the calls that are left."""
        values = [call.get(ref) for call in self.calls]
        return values[0] if not isinstance(values[0], Value) and len(set(values)) == 1 else None

    def keeping(self, kept: Collection[Op]) -> Program:
        """What the other ops made becomes an input, and what they used an output."""
        kept = set(kept)
        wanted = {*self.outputs, *(ref for op in self.ops if op not in kept for ref in op.uses)}
        ops = tuple(op for op in self.ops if op in kept)
        made, used = [ref for op in ops for ref in op.makes], {r for op in ops for r in op.uses}
        last = [ref for ref in ops[-1].makes if ref not in used] if ops else []
        outputs = [ref for ref in made if ref in wanted] or last
        return replace(self, ops=ops, outputs=tuple(outputs))

    def leading_to(self, outputs: Sequence[Ref]) -> Program:
        """Only what these outputs need, and the ops that change tensors in place."""
        needed, ops = set(outputs), []
        for op in reversed(self.ops):
            if needed.intersection(op.makes) or (op.mutates and needed.intersection(op.uses)):
                needed.update(op.uses)
                ops.append(op)
        return replace(self, ops=tuple(reversed(ops)), outputs=tuple(outputs))

    def with_values(self, changes: Sequence[Mapping[Ref, Any]]) -> Program:
        calls = ({**call, **change} for call, change in zip(self.calls, changes, strict=True))
        return replace(self, calls=tuple(calls))

    def tensors(self, call: Mapping[Ref, Any]) -> Iterator[tuple[Ref, Value]]:
        return ((ref, call[ref]) for ref in self.inputs if isinstance(call[ref], Value))
