"""Everything that a model can reach: through its attributes, its closures and its globals."""

from __future__ import annotations

import dis
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import BuiltinMethodType, FrameType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from ..nests import PLAIN, attributes, is_machinery, label
from .holders import Items, Names

OPTIMIZER = "optimizer's"
OUR_PACKAGE = __name__.partition(".")[0]
_MOST_OBJECTS = 1_000_000
_REGISTRIES = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "attribute"}
_TAKE_A_NAME = frozenset(["getattr", "setattr", "hasattr", "globals", "vars", "__dict__"])


class Reached(NamedTuple):
    """``holder`` is parameter, buffer, attribute, global, or an entry of an optimizer's state."""

    holder: str
    path: str
    value: Any


def walk(roots: Iterable[Reached], seen: dict[int, Any]) -> Iterator[Reached]:
    """Each object once, by its shortest name. A tensor comes once for each place that holds it."""
    waiting = deque(roots)
    while waiting and len(seen) < _MOST_OBJECTS:
        holder, path, value = waiting.popleft()
        found = Reached(holder, path, value := _behind(value))
        if isinstance(value, (*PLAIN, float, type, ModuleType)):
            continue
        if id(value) in seen:
            if isinstance(value, torch.Tensor):
                yield found
            continue
        seen[id(value)] = value
        yield found
        if isinstance(value, torch.optim.Optimizer):
            holder = OPTIMIZER
        for name, member in attributes(value).items():
            if isinstance(value, nn.Module) and name in _REGISTRIES:
                seen[id(member)] = member
                yield Reached(holder, path, member)
                # First, so that a weight has the name that torch gives it.
                named = [Reached(_REGISTRIES[name], _dotted(path, k), v) for k, v in member.items()]
                waiting.extendleft(reversed(named))
            else:
                waiting.append(Reached(holder, _dotted(path, name), member))
        for position, (key, member) in enumerate(_items(value)):
            is_entry = holder == OPTIMIZER and isinstance(key, str) and torch.is_tensor(member)
            its_holder = f"{OPTIMIZER} {key}" if is_entry else holder
            waiting.append(Reached(its_holder, path + label(key, position), member))


def _behind(value: Any) -> Any:
    """What a weak reference, a context variable or a method such as ``log.append`` leads to."""
    kind = type(value)
    if kind in (BuiltinMethodType, MethodWrapperType):
        return value.__self__
    if kind not in (ContextVar, *weakref.ProxyTypes) and not issubclass(kind, weakref.ref):
        return value
    with suppress(LookupError, ReferenceError):  # it leads to nothing
        if kind is ContextVar:
            return value.get()
        target = value.__repr__.__self__ if kind in weakref.ProxyTypes else value()
        # How long a tensor lives is the compiler's business.
        return None if isinstance(target, torch.Tensor) else target
    return None


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, tuple):
        return list(enumerate(value))
    return Items(value).read() if isinstance(value, dict | list | deque) else []


def is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith(OUR_PACKAGE))


def is_the_models(frame: FrameType) -> bool:
    return not (is_foreign(frame.f_globals.get("__name__", "")) or is_ours(frame))


def shared_names(frame: FrameType) -> Iterator[Names]:
    """The globals that a frame's code uses, and what it may use of other modules and of classes."""
    code, globals_, locals_ = frame.f_code, frame.f_globals, frame.f_locals
    constants = () if _TAKE_A_NAME.isdisjoint(code.co_names) else code.co_consts
    quoted = [word for word in constants if isinstance(word, str) and word.isidentifier()]
    names = [name for name in dict.fromkeys([*code.co_names, *quoted]) if name[:2] != "__"]
    steps = list(dis.get_instructions(code))
    own = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    own.update(quoted if "globals" in own else ())
    yield Names(globals_, [name for name in names if name in own])
    first = locals_.get(code.co_varnames[0]) if code.co_argcount else None  # which may be self
    held = [*locals_.values(), *(inspect.getattr_static(first, name, None) for name in names)]
    held += [globals_.get(name) for name in names if name in own]
    held += [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    used = _namespaces([type(first), *held])
    for owner in used:
        if isinstance(owner, ModuleType) and not is_foreign(owner.__name__):
            yield Names(vars(owner), names)
            used += [one for one in _namespaces(map(vars(owner).get, names)) if one not in used]
        elif isinstance(owner, type):
            bases = (base for base in owner.__mro__ if not is_foreign(str(base.__module__)))
            yield from (Names(base, names) for base in bases)


def _namespaces(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if issubclass(type(value), type | ModuleType)]


def is_foreign(module: str) -> bool:
    return is_machinery(module) or module.partition(".")[0] == "torch"
