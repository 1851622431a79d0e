"""A call as a file: the module with its state, its inputs, and all that was in force."""

from __future__ import annotations

import copyreg
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from .. import pickling
from ..switches import Switches
from ..tensors import is_plain
from .surroundings import Surroundings

COMPILED_FROM = "_compilegate_compiled_from"
_SLACK_BYTES = 2**20


@dataclass(frozen=True)
class Copy:
    """``compiled`` holds the arguments of the user's own ``torch.compile``, if it was theirs."""

    callee: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    autocast: str
    compiled: Mapping[str, Any] | None
    switches: Switches
    surroundings: Surroundings


def save(copy: Copy, path: Path, most_bytes: float) -> None:
    """Nothing in the copy is compiled. Tensors are counted first, and then written in turn."""
    pickler = type("Pickler", (_Pickler,), {"room": most_bytes})
    if isinstance(backend := (copy.compiled or {}).get("backend"), str):
        found = torch._dynamo.lookup_backend(backend)
        if not getattr(found, "__module__", "").startswith("torch."):  # the user has registered it
            copy = Copy(**{**vars(copy), "compiled": {**(copy.compiled or {}), "backend": found}})
    pickling.save(copy, path, pickler)


def load(path: Path) -> Copy:
    copy: Copy = pickling.load(path)
    return copy


class _Pickler(pickling.Pickler):
    room = 0.0

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, nn.Module):
            return _module(value)
        if isinstance(value, torch.memory_format):
            return pkgutil.resolve_name, (str(value),)
        if type(value) is Tensor and is_plain(value):
            if value.untyped_storage().nbytes() > 4 * value.nbytes + _SLACK_BYTES:
                part = value.detach().clone()  # a batch, say, of a data set that is one tensor
                return _same, (part.requires_grad_(value.requires_grad),)
            self._spend(value.nbytes)
        elif type(value).__name__ == "ndarray":
            self._spend(value.nbytes)
        return super().reducer_override(value)

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise MemoryError("it is over the cap on the size of a recording")

    def _function(self, function: FunctionType) -> Any:
        wrapper, original = vars(function).get(COMPILED_FROM, (None, None))
        if wrapper is function:
            if function.__module__ != "__main__" and _find(function) is function:
                return _uncompiled, (f"{function.__module__}:{function.__qualname__}",)
            return _same, (original,)
        return super().reducer_override(function)


def _module(module: nn.Module) -> Any:
    if "_orig_mod" in vars(module).get("_modules", ()):
        return _same, (module._orig_mod,)
    if nn.utils.parametrize.is_parametrized(module):  # which refuses to be pickled
        return copyreg.__newobj__, (type(module),), nn.Module.__getstate__(module)  # type: ignore[attr-defined]
    return NotImplemented


def _find(function: FunctionType) -> Any:
    with suppress(Exception):
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}")
    return None


def _uncompiled(name: str) -> Any:
    function = pkgutil.resolve_name(name)
    return getattr(function, "_torchdynamo_orig_callable", function)


def _same(value: Any) -> Any:
    return value
