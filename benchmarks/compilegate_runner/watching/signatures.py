"""What makes two calls alike: all about them but the values of their tensors."""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ..nests import PLAIN, cells_of, is_machinery
from ..switches import autocast_dtype
from .calls import digest_of
from .surroundings import surroundings_of

_EVERY_MODULES = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_DEPTH, _MOST_ITEMS = 4, 256
_TRACERS = ("Proxy", "FakeTensor", "FunctionalTensor")


class Signature:
    """``is_real`` is false for a call that computes nothing: one on proxies or on meta tensors."""

    def __init__(self, callee: Any, args: Any, kwargs: Any) -> None:
        self.device, self.in_float64, self.is_real = "cpu", False, True
        self._modules: set[int] = set()
        self._definers: set[str] = set()
        self._shapes: list[torch.Size] | None = None  # those of the weights belong to the setup
        built = self._outline(callee, _DEPTH)
        self._shapes = []
        given = self._outline((args, dict(sorted(kwargs.items()))), _DEPTH + 2)
        self.autocast = autocast_dtype(self.device)
        self.surroundings = surroundings_of(self._definers)
        self.setup = digest_of((built, given, self.autocast, self.surroundings.choices()))
        self.shapes = digest_of(self._shapes)
        self.shows_tensors = bool(self._shapes or self._modules)

    def _outline(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if isinstance(value, FunctionType):
            self._definers.add(value.__module__)
        elif isinstance(value, nn.Module):
            self._definers.update(base.__module__ for base in kind.__mro__)
        if kind.__name__ in _TRACERS or isinstance(value, torch.fx.Proxy):
            self.is_real = False
        elif isinstance(value, Tensor):
            return self._tensor(value)
        elif isinstance(value, str) and os.sep in value:
            return "a path"  # which is often a new one in every run
        elif isinstance(value, (*PLAIN, float, enum.Enum, type)):
            return repr(value)
        elif isinstance(value, BuiltinFunctionType | MethodDescriptorType):
            return value.__qualname__
        elif isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return str(value)
        elif isinstance(value, nn.Module) and id(value) not in self._modules:
            self._modules.add(id(value))
            own = {name: one for name, one in vars(value).items() if name not in _EVERY_MODULES}
            return kind.__qualname__, self._outline(own, _DEPTH)
        elif depth and not isinstance(value, nn.Module):
            return kind.__qualname__, [self._outline(one, depth - 1) for one in _members(value)]
        return kind.__qualname__

    def _tensor(self, tensor: Tensor) -> Any:
        if nn.parameter.is_lazy(tensor):
            return "lazy"
        self.is_real &= not tensor.is_meta
        self.in_float64 |= tensor.dtype is torch.float64 and self._shapes is not None
        if not (tensor.is_cpu or tensor.is_meta):
            self.device = tensor.device.type
        shape = torch.Size([tensor.size(0)]) if tensor.is_nested else tensor.shape
        kind = type(tensor).__name__, tensor.dtype, tensor.layout, tensor.device.type
        if self._shapes is None:
            return kind, shape, tensor.requires_grad
        self._shapes.append(shape)
        return kind, tensor.requires_grad


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in list(dict.items(value))[:_MOST_ITEMS] for part in pair]
    if isinstance(value, list | tuple):
        return list(value[:_MOST_ITEMS])
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, FunctionType):
        function = getattr(value, "__wrapped__", value)
        cells = cells_of(function).values() if isinstance(function, FunctionType) else ()
        code = getattr(function, "__code__", None)
        text = (code.co_code, code.co_names, *code.co_consts, function.__defaults__) if code else ()
        return [*text, *(cell.cell_contents for cell in cells)]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    attributes = None if is_machinery(type(value).__module__) else getattr(value, "__dict__", None)
    return [dict(attributes)] if isinstance(attributes, Mapping) else []
