"""Walking and copying nests of tensors."""

from __future__ import annotations

import copy
import dataclasses
import mmap
from collections import UserList, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

_PLAIN = (type(None), bool, int, str, bytes, torch.dtype, torch.device)
_DEEPEST = 12


def leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Name every tensor and plain value in a nest. Containers are listed too, by their type."""
    if isinstance(value, (Tensor, *_PLAIN)):
        yield name, value
    elif isinstance(value, (float, complex)) or hasattr(value, "__array_interface__"):
        yield name, torch.tensor(value)
    else:
        kind = type(value).__name__.removeprefix("immutable_")
        yield name, f"<{kind}>"
        for key, member in _members(value) if depth < _DEEPEST else ():
            yield from leaves(member, name + key, depth + 1)


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", member) for key, member in value.items()]
    if isinstance(value, (list, tuple, deque, UserList)):
        return [(f"[{index}]", member) for index, member in enumerate(value)]
    if isinstance(value, (set, frozenset)):
        return _members(sorted(value, key=repr))
    if dataclasses.is_dataclass(value):
        return [(f".{each.name}", getattr(value, each.name)) for each in dataclasses.fields(value)]
    if callable(value):
        return []
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *slots]
    return [(f".{name}", getattr(value, name, None)) for name in names]


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Deep-copy a nest with each tensor replaced. A tensor that appears twice stays one tensor."""
    found = {id(leaf): leaf for _, leaf in leaves(value, "") if isinstance(leaf, Tensor)}
    return copy.deepcopy(value, {key: change(leaf) for key, leaf in found.items()})


def through_storage(change: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Lift an elementwise copy so that it keeps strides, offsets and aliasing between tensors."""
    storages: dict[tuple[int, torch.dtype], Tensor] = {}

    def convert(tensor: Tensor) -> Tensor:
        source = tensor.detach()
        ordinary = type(source) is Tensor and source.layout is torch.strided
        if not ordinary or source.is_quantized or source.is_conj() or source.numel() == 0:
            return change(source).requires_grad_(tensor.requires_grad)
        storage = source.untyped_storage()
        key = (storage.data_ptr(), source.dtype)
        if key not in storages:
            storages[key] = change(source.new_empty(0).set_(storage))
        view = storages[key].as_strided(source.shape, source.stride(), source.storage_offset())
        return view.detach().requires_grad_(tensor.requires_grad)

    return convert


def unbacked_zeros(tensor: Tensor) -> Tensor | None:
    """A copy of a large empty cache that takes memory only where it is written. Otherwise None."""
    plain = tensor.device.type == "cpu" and tensor.layout is torch.strided
    if not plain or tensor.nbytes < 2**25 or tensor.requires_grad or tensor.count_nonzero():
        return None
    if not tensor.is_contiguous() or tensor.untyped_storage().nbytes() != tensor.nbytes:
        return None
    pages = mmap.mmap(-1, tensor.nbytes, mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=tensor.dtype).view(tensor.shape).detach()


def same_bits(left: Any, right: Any) -> bool:
    """Exact equality of two leaves, with NaN equal to NaN."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return type(left) is type(right) and left == right
    if (left.shape, left.dtype, left.device) != (right.shape, right.dtype, right.device):
        return False
    left, right = dense(left), dense(right)
    return torch.equal(left, right) or bool(
        ((left == right) | (left.isnan() & right.isnan())).all()
    )


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def dense(tensor: Tensor) -> Tensor:
    """A view or copy on which ordinary real arithmetic works."""
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
