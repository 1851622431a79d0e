"""Probes that change the sizes, layouts or memory of the inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, islice

import torch
from torch import Tensor

from ..models.subject import Inputs
from .editing import editable, filled, own_tensors, replaced
from .lab import Lab, Probe, Variant

_MOST_PAIRS = 3


class Metadata(Probe):
    name = "metadata"
    compares_layouts = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        yield Variant("the example", (lab.example,))


class Sizes(Probe):
    """Dimensions of one size are changed together, as a sequence's or a square image's must be."""

    name = "sizes"
    needs_recompiling = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        tensors = {
            name: each
            for name, each in own_tensors(lab.example).items()
            if each.layout is torch.strided
        }
        places: dict[int, set[int]] = {}
        for tensor in editable(lab.example).values():
            for dim, size in enumerate(tensor.shape):
                if size > 1 or dim == 0:
                    places.setdefault(size, set()).add(dim)
        for size, dims in places.items():
            targets = dict.fromkeys(new for new in (size + 1, size // 4, 1) if new not in (0, size))
            together = [_resized(lab.example, tensors, size, dims, new) for new in targets]
            yield from together
            if len(dims) > 1:
                apart = [size + 1] if lab.accepts(together[0].batches[0]) else targets
                for dim in sorted(dims):
                    yield from (_resized(lab.example, tensors, size, {dim}, new) for new in apart)


def _resized(
    example: Inputs, tensors: Mapping[str, Tensor], size: int, dims: Collection[int], new: int
) -> Variant:
    def resize(tensor: Tensor) -> Tensor:
        result = tensor.detach()
        for dim in (dim for dim in dims if tensor.shape[dim : dim + 1] == (size,)):
            result = result.index_select(dim, torch.arange(new, device=tensor.device) % size)
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        blank = torch.empty_permuted(result.shape, order, dtype=tensor.dtype, device=tensor.device)
        return blank.copy_(result)

    changes = {name: resize(tensor) for name, tensor in tensors.items() if size in tensor.shape}
    where = " and ".join(map(str, sorted(dims)))
    return Variant(f"dimension {where} from {size} to {new}", (replaced(example, changes),))


class Layouts(Probe):
    name = "layouts"
    needs_recompiling = compares_layouts = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        for name, tensor in editable(lab.example).items():
            seen = {_strides(tensor)}
            for label, relaid in _layouts(tensor.detach()):
                if _strides(relaid) not in seen:
                    seen.add(_strides(relaid))
                    yield Variant(f"input {name} {label}", (replaced(lab.example, {name: relaid}),))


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
    name = "overlap"
    needs_recompiling = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        pairs = (
            (left, right)
            for left, right in combinations(editable(lab.example).items(), 2)
            if (left[1].shape, left[1].dtype) == (right[1].shape, right[1].dtype)
        )
        batches = {
            f"inputs {left} and {right} {label}": replaced(lab.example, {left: one, right: other})
            for (left, tensor), (right, _) in islice(pairs, _MOST_PAIRS)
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
