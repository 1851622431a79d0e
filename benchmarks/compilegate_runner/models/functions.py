"""Functions as modules, so that the modules behind a function are moved and cast with it."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from torch import nn

from ..state.lending import State
from ..state.reach import Reached


def as_module(value: Any) -> nn.Module:
    if inspect.isclass(value):
        raise TypeError(f"expected an instance of {value.__name__}, not the class")
    return value if isinstance(value, nn.Module) else _Function(value)


class _Function(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        held = [function]
        if isinstance(function, FunctionType):
            named = map(function.__globals__.get, function.__code__.co_names)
            held += [value for value in named if isinstance(value, nn.Module)]
        self.uses = nn.ModuleList(State([Reached("attribute", "", held)]).modules())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
