"""Functions as modules, so that the weights behind a function are copied and compared too."""

from __future__ import annotations

import copy
import functools
import inspect
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from torch import nn


def as_module(value: Any) -> nn.Module:
    if inspect.isclass(value):
        raise TypeError(f"expected an instance of {value.__name__}, not the class")
    return value if isinstance(value, nn.Module) else _Function(value)


class _Function(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        self.uses = nn.ModuleList(_modules_behind(function))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Function:
        twin = _Function(_copied(self.function, memo))
        twin.training = self.training
        return twin


def _modules_behind(function: Any) -> list[nn.Module]:
    if isinstance(function, functools.partial):
        held = [function.func, *function.args, *function.keywords.values()]
        held.append(getattr(function.func, "__self__", None))
    elif isinstance(function, FunctionType):
        held = [_module_in(cell) for cell in function.__closure__ or ()]
    else:
        held = [getattr(function, "__self__", None)]
    return [each for each in held if isinstance(each, nn.Module)]


def _module_in(cell: CellType) -> nn.Module | None:
    with suppress(ValueError):  # a variable that was never set
        if isinstance(cell.cell_contents, nn.Module):
            return cell.cell_contents
    return None


def _copied(function: Any, memo: dict[int, Any]) -> Any:
    """``deepcopy`` follows methods and partials, but hands a closure back as it is."""
    if not (isinstance(function, FunctionType) and _modules_behind(function)):
        return copy.deepcopy(function, memo)
    cells = tuple(
        cell if _module_in(cell) is None else CellType(copy.deepcopy(cell.cell_contents, memo))
        for cell in function.__closure__ or ()
    )
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
