"""What there is to an output besides its values: strides, ``requires_grad`` and shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from ..records import Cause
from ..tensors import is_plain
from .observation import Key, Layout, Observation


def layouts_of(
    outputs: Mapping[Key, Any], others: Mapping[Key, Tensor]
) -> Iterator[tuple[Key, Layout]]:
    """``others`` are the inputs, buffers and parameters that an output might share memory with."""
    spans = {key.name: _span(tensor) for key, tensor in others.items() if _has_memory(tensor)}
    for key, output in outputs.items():
        if _has_memory(output):
            span = _span(output)
            shared = [
                name
                for name, its in spans.items()
                if its.start < span.stop and span.start < its.stop
            ]
            pairs = zip(output.shape, output.stride(), strict=True)
            strides = tuple(stride if size > 1 else None for size, stride in pairs)
            yield key, Layout(strides, output.requires_grad, frozenset(shared))
            spans[key.name] = span


def wrong_layouts(
    seen: Observation, eager: Observation, *, strides: bool = True
) -> tuple[Cause, ...]:
    aliasing, others = [], []
    for key, wanted in eager.layouts.items():
        got = seen.layouts.get(key, wanted)
        for name in sorted(got.aliases ^ wanted.aliases):
            does, but = ("shares", "does not") if name in got.aliases else ("shares no", "does")
            aliasing.append(
                key.cause("aliasing", f"it {does} memory with {name}, but {but} in eager")
            )
        for aspect in ("strides", "requires_grad") if strides else ("requires_grad",):
            ours, theirs = (
                str(getattr(side, aspect)).replace("None", "*") for side in (got, wanted)
            )
            if ours != theirs:
                others.append(key.cause("metadata", f"{aspect} {ours}, but {theirs} in eager"))
    return (*aliasing, *others)


def _has_memory(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and is_plain(value) and value.numel() > 0


def _span(tensor: Tensor) -> range:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    elements = 1 + sum((size - 1) * stride for size, stride in pairs)
    return range(tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size())
