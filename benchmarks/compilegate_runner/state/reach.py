"""Everything that a model can reach: through its attributes, its closures and its globals."""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from ..nests import PLAIN, attributes, is_machinery, label
from .holders import Items, Names

OPTIMIZER = "optimizer's"
OUR_PACKAGE = __name__.partition(".")[0]
_MOST_OBJECTS = 1_000_000
_REGISTRIES = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "attribute"}


class Reached(NamedTuple):
    """``holder`` is parameter, buffer, attribute, global, or an entry of an optimizer's state."""

    holder: str
    path: str
    value: Any


def walk(roots: Iterable[Reached], seen: dict[int, Any]) -> Iterator[Reached]:
    """Each object once, by its shortest name. A tensor comes once for each place that holds it."""
    waiting = deque(roots)
    while waiting and len(seen) < _MOST_OBJECTS:
        holder, path, value = found = waiting.popleft()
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


def shared_names(code: CodeType, globals_: dict[str, Any], first: Any = None) -> Iterator[Names]:
    """The globals that this code uses, and what it may use of other modules and of classes.

    ``first`` is its first argument, which may be ``self``.
    """
    names = [name for name in code.co_names if not name.startswith("__")]
    steps = list(dis.get_instructions(code))
    own = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    yield Names(globals_, [name for name in names if name in own])
    used: list[Any] = [first if isinstance(first, type) else type(first)]
    used += [globals_[name] for name in names if name in own and name in globals_]
    used += [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    for owner in used:
        if isinstance(owner, ModuleType) and not is_foreign(owner.__name__):
            yield Names(vars(owner), names)
            members = (vars(owner).get(name) for name in names)
            used += [
                one for one in members if isinstance(one, type | ModuleType) and one not in used
            ]
        elif isinstance(owner, type):
            bases = (base for base in owner.__mro__ if not is_foreign(base.__module__))
            yield from (Names(base, names) for base in bases)


def is_foreign(module: str) -> bool:
    return is_machinery(module) or module.partition(".")[0] == "torch"
