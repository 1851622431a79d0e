"""What a call leaves on its arguments, which shows whether it is of any use to make it again."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from ..nests import tensors_in
from ..tensors import dense


class Traces(NamedTuple):
    """When each file that they may name was written, and a mark of each of their tensors."""

    files: list[int]
    tensors: list[object]


def traces_on(args: Sequence[Any], kwargs: Mapping[str, Any], *, with_tensors: bool) -> Traces:
    traces, values = Traces([], []), [*args, *kwargs.values()]
    for value in values:
        with suppress(Exception):
            if isinstance(value, str | os.PathLike):
                traces.files.append(os.stat(value).st_mtime_ns)
            elif with_tensors:
                with torch._C.DisableTorchFunction():
                    traces.tensors.extend(map(_mark, tensors_in(value).values()))
    return traces


def _mark(tensor: torch.Tensor) -> object:
    """A write through ``.data``, or to the gradient, does not count as a new version."""
    parts = (tensor, tensor.grad if tensor.is_leaf else None)
    sums = [repr(dense(part).sum().item()) for part in parts if part is not None]
    return sums, None if tensor.is_inference() else tensor._version
