"""Seeing into the objects that hold tensors: containers, attributes, closures and partials."""

from __future__ import annotations

import argparse
import copy
import enum
import functools
import gc
import queue
import sys
import threading
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from .tensors import is_wrapper, shape_of

PLAIN = (type(None), bool, int, str, bytes, torch.dtype, torch.device)
_NAMED = (type, ModuleType, enum.Enum, torch.layout, torch.memory_format, torch.Generator)
_SEQUENCES = (list, tuple, deque, UserList, ItemsView, KeysView, ValuesView)
_MAKERS_OF_VIEWS: Any = (dict.keys, dict.values, dict.items, MappingProxyType)
_VIEWS = {type(make({})): make for make in _MAKERS_OF_VIEWS}
_OPEN = (
    *(FunctionType, MethodType, functools.partial, SimpleNamespace, UserDict, UserList),
    *(argparse.Namespace, threading.local, weakref.WeakKeyDictionary, weakref.WeakValueDictionary),
    *(ChainMap, queue.Queue),
)
HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_MACHINERY = ("_pytest", "pytest", "numpy", "sympy", "triton")
_UNIQUE = ("_thread", "threading", "_io")  # locks and files
_DYNAMOS = ("_dynamo", "_has_dynamo", "_specialize_on")  # how the names of its marks begin
_OF_THE_ADDRESS = "_dynamo_static_input_type"  # the one mark that no copy can honour
_DEEPEST = 64
_UNCOPIED = "each run needs its own copy of the inputs, so pass a generator's items as a list"


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that may hold tensors where we cannot look."""

    kind: str

    def __str__(self) -> str:
        return f"<{self.kind}>"


def leaves(value: Any, name: str, *, actors: bool = True) -> Iterator[tuple[str, Any]]:
    """Name every tensor and plain value in a nest. Containers are listed too, by their type.

    Modules, optimizers and functions are ``actors``. If that is false, they are given as they are.
    """

    def visit(value: Any, name: str, within: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        kind = type(value).__name__.removeprefix("immutable_")
        if isinstance(value, Tensor) and value.is_meta:
            yield name, f"<meta tensor of {value.dtype}, {list(value.shape)}>"
        elif isinstance(value, (Tensor, enum.Enum, range, *PLAIN)) or (
            not actors and is_actor(value)
        ):
            yield name, value
        elif (tensor := as_tensor(value)) is not None:
            yield name, tensor
        elif id(value) not in within and (len(within) == _DEEPEST or _hides_its_contents(value)):
            yield name, Opaque(kind)
            return
        else:
            yield name, f"<{kind}>"
        if id(value) not in within and (actors or not is_actor(value)):
            for key, member in _members(value):
                yield from visit(member, name + key, (*within, id(value)))

    return visit(value, name, ())


def tensors_in(value: Any, name: str = "") -> dict[str, Tensor]:
    return {path: leaf for path, leaf in leaves(value, name) if isinstance(leaf, Tensor)}


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Copy a nest with each tensor replaced. One that appears twice stays one, as actors do."""
    memo: dict[int, Any] = {}
    parts = _parts(value)  # held, so that no id in the memo is used again
    for part in parts:
        if is_actor(part) or _is_unique(part):
            memo[id(part)] = part
        elif kinds := _VIEWS.keys() & type(part).__mro__:  # which deepcopy refuses
            shown = dict(getattr(part, "mapping", part))
            memo[id(part)] = _VIEWS[kinds.pop()](map_tensors(shown, change))
        elif isinstance(part, Tensor):
            memo[id(part)] = part if part.is_meta else _like(part, change)
    try:
        return copy.deepcopy(value, memo)
    except TypeError as error:
        raise TypeError(f"{_UNCOPIED} ({error})") from None


def arrays_in(value: Any) -> list[Tensor]:
    """A tensor on the memory of each of the nest's NumPy arrays of real numbers."""
    arrays = (part for part in _parts(value) if type(part).__name__ == "ndarray")
    return [torch.from_numpy(array) for array in arrays if array.dtype.kind == "f"]


def _parts(value: Any) -> list[Any]:
    """Each object once, without the members of those that are never copied member by member."""
    waiting, seen = [value], {}
    while waiting:
        if id(part := waiting.pop()) not in seen:
            seen[id(part)] = part
            is_whole = isinstance(part, (Tensor, *_VIEWS)) or is_actor(part) or _is_unique(part)
            waiting += [] if is_whole else [member for _, member in _members(part)][::-1]
    return list(seen.values())


def _is_unique(value: Any) -> bool:
    return type(value) in (object, ModuleType) or type(value).__module__ in _UNIQUE


def _like(old: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """With the class, the marks and the gradient that a model may ask about."""
    new = change(old)
    if new is old or is_wrapper(old) or is_wrapper(new):
        return new
    if type(new) is Tensor and type(old) is not Tensor and new.is_leaf:
        new = Tensor._make_subclass(type(old), new, new.requires_grad)
    marks = marks_of(old)
    for name, value in vars(old).items():
        if name not in marks:
            vars(new)[name] = value
        elif name != _OF_THE_ADDRESS and shape_of(new) == shape_of(old):  # a mark may have a range
            vars(new)[name] = copy.copy(value)
    if old.is_leaf and new.is_leaf and old.grad is not None:
        gradient = change(old.grad).detach()
        new.grad = gradient if (gradient.shape, gradient.dtype) == (new.shape, new.dtype) else None
    return new


def marks_of(tensor: Tensor) -> list[str]:
    """The attributes that ``mark_dynamic`` and its like have left on it."""
    return [name for name in vars(tensor) if name.startswith(_DYNAMOS)]


def is_actor(value: Any) -> bool:
    kinds = (nn.Module, torch.optim.Optimizer, FunctionType, MethodType, functools.partial)
    return isinstance(value, kinds)


def as_tensor(value: Any) -> Tensor | None:
    """A copy of a real number or of an array of numbers."""
    numpy = sys.modules.get("numpy")
    if numpy and hasattr(type(value), "__array_interface__"):  # which a PIL image has too
        array = numpy.array(value)
        if array.dtype.kind in "biufc":
            return torch.from_numpy(array)
    if isinstance(value, Decimal | Fraction):
        value = float(value)
    return torch.tensor(value) if isinstance(value, float | complex) else None


def is_machinery(module: str) -> bool:
    """Python's, pytest's and the compiler's own objects, which are no part of a model."""
    top = module.partition(".")[0]
    private = module.startswith(("torch._", "torch.fx.graph", "torch.fx.node"))
    return private or top in sys.stdlib_module_names or top in _MACHINERY


def has_attributes(value: Any) -> bool:
    """Of a kind that a model keeps things in."""
    if isinstance(value, (*PLAIN, *_NAMED)):
        return False
    return isinstance(value, (*_OPEN, nn.Module)) or not is_machinery(type(value).__module__)


def attributes(value: Any) -> dict[str, Any]:
    """What an object keeps by name. For a function, that includes its variables and defaults."""
    if not has_attributes(value):
        return {}
    found = dict(getattr(value, "__dict__", ()))
    for name in slots_of(value):
        with suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    if isinstance(value, Tensor) and value.requires_grad:
        found.update({name: getattr(value, name, None) for name in HOOKS})
    elif isinstance(value, FunctionType):
        found["defaults"] = (value.__defaults__, value.__kwdefaults__)
        for name, cell in cells_of(value).items():
            with suppress(ValueError):  # a variable that was never set
                found[name] = cell.cell_contents
    elif isinstance(value, MethodType):
        found = {"self": value.__self__, "function": value.__func__}
    elif isinstance(value, functools.partial):
        found = {"func": value.func, "args": value.args, "keywords": value.keywords}
    return found


def slots_of(value: Any) -> list[str]:
    declared = (vars(kind).get("__slots__", ()) for kind in type(value).__mro__)
    names = [name for slots in declared for name in ([slots] if isinstance(slots, str) else slots)]
    return [name for name in names if name not in ("__dict__", "__weakref__")]


def cells_of(function: FunctionType) -> dict[str, Any]:
    if is_machinery(function.__globals__.get("__name__", "")):
        return {}
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def label(key: Any, position: int) -> str:
    """A key as part of a name, which must read the same in every run."""
    steady = isinstance(key, (*PLAIN, float, enum.Enum))
    if isinstance(key, tuple):
        steady = all(isinstance(part, (*PLAIN, float, torch.Size)) for part in key)
    return f"[{key!r}]" if steady else f"[#{position}]"


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Tensor):
        held = vars(value).items() if type(value) in (Tensor, nn.Parameter) else ()
        return [(f".{name}", member) for name, member in held if isinstance(member, Tensor)]
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, Mapping):
        items = [(label(key, at), member) for at, (key, member) in enumerate(value.items())]
    elif isinstance(value, _SEQUENCES):
        items = [(f"[{index}]", member) for index, member in enumerate(value)]
    else:
        return [(f".{name}", member) for name, member in attributes(value).items()]
    listed = {id(member) for _, member in items}
    return items + [
        (f".{name}", member)
        for name, member in attributes(value).items()
        if isinstance(member, Tensor) and id(member) not in listed
    ]


def _hides_its_contents(value: Any) -> bool:
    if isinstance(value, (*_NAMED, *_OPEN, *_SEQUENCES, Mapping, set, frozenset, nn.Module)):
        return False
    is_array = type(value).__name__ == "ndarray" and value.dtype.hasobject
    if is_array or (isinstance(value, Iterator) and not hasattr(value, "__dict__")):
        return True
    if is_machinery(type(value).__module__) and not _is_native(value):
        return holds_tensors(value)  # a queue or a future, say
    return _is_native(value) or not (hasattr(value, "__dict__") or hasattr(value, "__slots__"))


def _is_native(value: Any) -> bool:
    return type(type(value)).__name__ == "pybind11_type"


def holds_tensors(value: Any, depth: int = 4) -> bool:
    """Asks the garbage collector, which also sees into objects that are written in C."""
    if isinstance(value, Tensor):
        return True
    if not depth or isinstance(value, type | ModuleType | FunctionType):
        return False
    return any(holds_tensors(member, depth - 1) for member in gc.get_referents(value))
