"""Copying and comparing tensors of every layout and type."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import transform_subclass

Change = Callable[[Tensor], Tensor]
_INTEGERS = MappingProxyType({2: torch.int16, 4: torch.int32, 8: torch.int64})


def through_storage(change: Change) -> Change:
    """Lift an elementwise copy so that it keeps strides, offsets and aliasing between tensors."""
    storages: dict[tuple[int, torch.dtype], Tensor] = {}

    def convert(tensor: Tensor) -> Tensor:
        if _is_packed(tensor) and not tensor.requires_grad:
            return transform_subclass(tensor, lambda _, part: part.clone())  # type: ignore[no-any-return, no-untyped-call, unused-ignore]
        source = tensor.detach()
        ordinary = type(source) is Tensor and is_plain(source) and not source.is_meta
        if not ordinary or source.is_conj() or source.is_neg() or source.numel() == 0:
            return change(source).requires_grad_(tensor.requires_grad)
        storage = source.untyped_storage()
        key = (storage.data_ptr(), source.dtype)
        if key not in storages:
            storages[key] = _changed(source.new_empty(0).set_(storage), change)
        view = storages[key].as_strided(source.shape, source.stride(), source.storage_offset())
        return view.detach().requires_grad_(tensor.requires_grad)

    return convert


def _changed(flat: Tensor, change: Change) -> Tensor:
    """The copy of a large empty cache takes memory only where it is written."""
    if flat.is_cpu and flat.nbytes >= 2**25 and flat.element_size() > 1 and not flat[::997].any():
        zero = change(flat[:1])
        if zero.is_cpu and not zero.any() and not flat.count_nonzero():
            pages = mmap.mmap(-1, len(flat) * zero.element_size(), mmap.MAP_PRIVATE)
            return torch.frombuffer(pages, dtype=zero.dtype)
    return change(flat)


def casting(dtype: torch.dtype | None, device: str | None = None) -> Change:
    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(device or tensor.device, dtype if is_real(tensor) else None, copy=True)

    return cast


def same_bits(left: Any, right: Any) -> bool:
    """Exact equality of two leaves. Any NaN equals any other, and zeros differ by their sign."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return type(left) is type(right) and left == right
    if (shape_of(left), left.dtype, left.device) != (shape_of(right), right.dtype, right.device):
        return False
    left, right = dense(left), dense(right)
    if not left.is_floating_point():
        return torch.equal(left, right)
    ours, theirs = left, right
    if type(left) is type(right) is Tensor:
        ours, theirs = (side.view(_INTEGERS[side.element_size()]) for side in (left, right))
    return torch.equal(ours, theirs) or bool(
        ((ours == theirs) | (left.isnan() & right.isnan())).all()
    )


def shape_of(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.is_nested:
        return tuple(tuple(part.shape) for part in tensor.detach().unbind())
    return tensor.shape


def is_plain(tensor: Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or _is_packed(tensor)
    return tensor.layout is torch.strided and not special


def _is_packed(tensor: Tensor) -> bool:
    """A library's own kind of quantized tensor, which has only the few ops that it needs."""
    return is_wrapper(tensor) and type(tensor).dequantize is not Tensor.dequantize


def is_wrapper(tensor: Tensor) -> bool:
    """Its values are in the tensors that it has as attributes."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_real(tensor: Tensor) -> bool:
    """Of a floating-point type that arithmetic is done in. An fp8 tensor is only a code."""
    return tensor.is_floating_point() and tensor.dtype.itemsize > 1


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype.itemsize <= 2


def flattened(tensor: Tensor) -> Tensor:
    """Keeps the way back for gradients."""
    parts = tensor.unbind() if tensor.is_nested else ()
    return torch.cat([part.flatten() for part in parts]) if parts else tensor.flatten()


def dense(tensor: Tensor) -> Tensor:
    """A view or copy on which ordinary real arithmetic works."""
    if tensor.is_quantized or _is_packed(tensor):
        return tensor.dequantize().detach()
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = flattened(tensor)
    elif tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and not is_real(tensor):
        return tensor.float()
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
