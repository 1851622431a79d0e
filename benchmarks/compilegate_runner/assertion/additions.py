"""What other code has added to Inductor in this process: lowerings, patterns and patches."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..state.reach import OUR_PACKAGE, is_foreign

_COMPILER = ("torch._inductor", "torch._decomp")
_FIRST = "torch._inductor.compile_fx"  # some of its modules import each other, and cannot be first
_OPEN = (dict, list, partial, MethodType)
_DEEPEST = 7


class Addition(NamedTuple):
    """A function of ``module`` that torch's module ``host`` holds."""

    host: str
    module: str
    name: str


def additions() -> list[Addition]:
    return [
        found for host in list(sys.modules) if host.startswith(_COMPILER) for found in _in(host)
    ]


def repeat(wanted: Iterable[Addition]) -> None:
    """Imports what has made them. Raises for one that no import makes."""
    for addition in wanted:
        importlib.import_module(_FIRST)
        importlib.import_module(addition.host)
        with suppress(ImportError):
            importlib.import_module(addition.module)
        if addition not in _in(addition.host):
            raise RuntimeError(f"{addition.host} has been given {addition.name} by this process")


def _in(host: str) -> Iterator[Addition]:
    """Inductor's config is left out, since that travels by itself."""
    if type(module := sys.modules.get(host)) is not ModuleType:
        return
    level, seen = [*vars(module).values()], set[int]()
    for _ in range(_DEEPEST):
        level = list({id(value): value for value in level if id(value) not in seen}.values())
        seen.update(map(id, level))
        for function in (value for value in level if type(value) is FunctionType):
            home = function.__globals__.get("__name__")  # which torch's generated code lacks
            if home and _is_an_outsider(home):
                yield Addition(host, home, function.__qualname__)
        level = [member for value in level for member in _members(value, host)]


def _members(value: Any, host: str) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return [vars(value).get("__wrapped__")]
    if issubclass(kind, type):
        return [*vars(value).values()] if value.__module__ == host else []
    if issubclass(kind, _OPEN) or kind.__module__ == "torch._inductor.pattern_matcher":
        return gc.get_referents(value)
    return [kind.__call__] if callable(value) else []


def _is_an_outsider(module: str) -> bool:
    is_usual = module.partition(".")[0] in (OUR_PACKAGE, "typing_extensions")
    return module == "unittest.mock" or not (is_foreign(module) or is_usual)
