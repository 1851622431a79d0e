"""Probes that change the sizes, layouts or memory of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import combinations, pairwise

import torch
from torch import Tensor

from ..models.subject import Inputs
from .editing import editable, filled, replaced
from .lab import Lab, Probe, Variant, Variants

Place = tuple[str, int]  # an input, and one of its dimensions


class Metadata(Probe):
    def variants(self, lab: Lab) -> Variants:
        yield Variant("the example", (lab.example,))

    @property
    def compares_metadata(self) -> bool:
        return True


class Sizes(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        example = lab.example
        yield from resizings(example, lambda size: (size + 1, size // 4 or 1, 1))
        # The batch and the lengths, which is whatever eager lets be 1, all at once.
        ones: dict[Place, int] = {}
        groups = 0
        for places in _by_size(example).values():
            for part in _parts(places, by_input=False):
                more = {**ones, **dict.fromkeys(part, 1)}
                if more != ones and lab.accepts(_resized(example, more)):
                    ones, groups = more, groups + 1
        if groups > 1:
            yield Variant(f"dimension {_listed(ones)} all at 1", (_resized(example, ones),))


def resizings(
    example: Inputs, targets: Callable[[int], Iterable[int]], *, apart: bool = True
) -> Iterator[Variant]:
    """Dimensions of one size change together, as a square image's may have to, and then apart."""
    for size, places in _by_size(example).items():
        for part in _parts(places, by_input=apart):
            alone = f" of input {part[0][0]} alone" if part not in _parts(places, False) else ""
            for new in dict.fromkeys(new for new in targets(size) if new != size):
                batch = _resized(example, dict.fromkeys(part, new))
                yield Variant(f"dimension {_listed(part)}{alone} from {size} to {new}", (batch,))


def _by_size(example: Inputs) -> dict[int, list[Place]]:
    places: dict[int, list[Place]] = {}
    for name, tensor in editable(example).items():
        for dim, size in enumerate(tensor.shape):
            if size > 1 or dim == 0:
                places.setdefault(size, []).append((name, dim))
    return places


def _parts(places: list[Place], by_input: bool) -> list[tuple[Place, ...]]:
    """All of them, those of each dimension, and then those of each input."""
    parts = [places, *([place for place in places if place[1] == dim] for _, dim in places)]
    if by_input:
        parts += [[place for place in places if place[0] == name] for name, _ in places]
    return list(dict.fromkeys(map(tuple, parts)))


def _listed(places: Collection[Place]) -> str:
    return " and ".join(map(str, sorted({dim for _, dim in places})))


def _resized(example: Inputs, sizes: Mapping[Place, int]) -> Inputs:
    def resize(name: str, tensor: Tensor) -> Tensor:
        result = tensor.detach()
        for dim, size in enumerate(tensor.shape):
            if (name, dim) in sizes:
                indices = torch.arange(sizes[name, dim], device=tensor.device) % size
                result = result.index_select(dim, indices)
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        blank = torch.empty_permuted(result.shape, order, dtype=tensor.dtype, device=tensor.device)
        return blank.copy_(result)

    tensors = editable(example)
    return replaced(example, {name: resize(name, tensors[name]) for name, _ in sizes})


class Layouts(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        for name, tensor in editable(lab.example).items():
            seen = {_strides(tensor)}
            for label, relaid in _layouts(tensor.detach()):
                if _strides(relaid) not in seen:
                    seen.add(_strides(relaid))
                    yield Variant(f"input {name} {label}", (replaced(lab.example, {name: relaid}),))

    @property
    def compares_metadata(self) -> bool:
        return self.thorough


def _strides(tensor: Tensor) -> tuple[int, ...]:
    return tuple(
        stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
    )


def _layouts(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "contiguous", tensor.contiguous()
    if tensor.dim() in (4, 5):
        yield "channels-last", tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if tensor.dim() > 1:
        yield "transposed", tensor.mT.contiguous().mT
    if tensor.dim():
        yield "as a strided slice", tensor.repeat_interleave(2, -1)[..., 1::2]


class Overlap(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        alike: dict[object, list[tuple[str, Tensor]]] = {}
        for name, tensor in editable(lab.example).items():
            alike.setdefault((tensor.shape, tensor.dtype), []).append((name, tensor))
        # Among many, each input meets its neighbours.
        pairs = [
            pair
            for group in alike.values()
            for pair in (combinations(group, 2) if len(group) < 4 else pairwise(group))
        ]
        batches = {
            f"inputs {left} and {right} {label}": replaced(lab.example, {left: one, right: other})
            for (left, tensor), (right, _) in pairs
            for label, one, other in _overlapping(tensor.detach())
        }
        for first, when in ((False, "on a later call"), (True, "on the first call")):
            yield from (Variant(f"{name} {when}", (each,), first) for name, each in batches.items())


def _overlapping(tensor: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
    whole = filled(tensor, tensor)
    yield "in the same memory", whole, whole.view_as(whole)
    if tensor.dim() and len(tensor) > 1:
        longer = torch.cat([tensor, tensor[:1]])
        yield "one row apart", longer[:-1], longer[1:]
