"""The switches of a library that were in force for a call: globals, class attributes, variables.

A test often flips one to reach another path, and the check must take that path too.
"""

from __future__ import annotations

import enum
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

from ..nests import PLAIN, has_attributes, is_actor
from ..state.reach import is_foreign
from .names import is_importable

_MOST_MEMBERS = 256  # of a dict or an object that holds settings
_WORD = re.compile(rb"""["'](\w+)["']""")
_ON_OR_OFF = re.compile(r"true|false|yes|no|on|off|\d{0,2}", re.IGNORECASE)


@dataclass(frozen=True)
class Surroundings:
    """``values`` has those of each owner, which is named as ``module`` or ``module:name``."""

    values: Mapping[str, Mapping[str, Any]]
    variables: Mapping[str, str]

    def choices(self) -> object:
        """Without numbers, which often only count, and paths, which are new in every run."""
        return self.variables, [
            (owner, name, value)
            for owner, values in self.values.items()
            for name, value in values.items()
            if type(value) not in (int, float) and os.sep not in repr(value)
        ]

    def apply(self) -> ExitStack:
        """To the modules that have been imported. Closing the result takes the values back."""
        undo = ExitStack()
        for name, text in self.variables.items():
            os.environ.setdefault(name, text)
        for reference, values in self.values.items():
            if reference.partition(":")[0] in sys.modules:
                with suppress(Exception):  # a test has made it, or it is frozen
                    undo.enter_context(_patched(pkgutil.resolve_name(reference), values))
        return undo


def _patched(owner: Any, values: Mapping[str, Any]) -> Any:
    if type(owner) is dict:
        return mock.patch.dict(owner, values)
    stack = ExitStack()
    for name, value in values.items():
        stack.enter_context(mock.patch.object(owner, name, value, create=True))
    return stack


def surroundings_of(definers: Iterable[str]) -> Surroundings:
    """Those of the Python modules that define what is called, and of what they have imported."""
    values: dict[str, dict[str, Any]] = {}
    variables: dict[str, str] = {}
    for module in _with_their_imports(definers):
        with suppress(Exception):  # a proxy may raise anything
            for reference, members in _owners(module):
                kinds: Any = zip(members, map(type, members.values()), strict=True)
                found = (name for name, kind in kinds if _is_a_setting(kind))
                if own := [name for name in found if type(name) is str and name[:2] != "__"]:
                    values[reference] = {name: members[name] for name in own}
        words = _words_in(vars(module).get("__file__") or "")
        for name in sorted(words.intersection(os.environ)):
            # What the source does not spell out itself might be a secret.
            if (text := os.environ[name]) in words or _ON_OR_OFF.fullmatch(text):
                variables[name] = text
    return Surroundings(values, variables)


def _with_their_imports(definers: Iterable[str]) -> list[ModuleType]:
    """Only within their own packages."""
    found = {name: sys.modules[name] for name in definers if name in sys.modules}
    for name, module in list(found.items()):
        for value in list(vars(module).values()):
            used = value.__name__ if type(value) is ModuleType else None
            used = value.__module__ if type(value) is FunctionType else used
            if used in sys.modules and used.partition(".")[0] == name.partition(".")[0]:
                found[used] = sys.modules[used]
    return [found[name] for name in sorted(found) if name != "__main__" and not is_foreign(name)]


def _owners(module: ModuleType) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    home, top = module.__name__, module.__name__.partition(".")[0]
    yield home, (names := dict(vars(module)))
    for name, value in names.items():
        kind = value if issubclass(type(value), type) else type(value)
        is_own = kind.__module__.partition(".")[0] == top and not issubclass(kind, enum.Enum)
        if name.startswith("__"):
            continue
        if type(value) is dict:
            members = value
        elif kind is value:
            members = vars(value) if is_own else {}
        elif is_own or kind.__module__ in ("types", "argparse"):
            members = vars(value) if _is_an_object(value) else {}
        else:
            continue
        if len(members) <= _MOST_MEMBERS:
            yield f"{home}:{name}", dict(members)


def _is_an_object(value: Any) -> bool:
    return has_attributes(value) and not is_actor(value) and hasattr(value, "__dict__")


@functools.lru_cache(maxsize=4096)
def _is_a_setting(kind: Any) -> bool:
    return kind in (*PLAIN, float) or (issubclass(kind, enum.Enum) and is_importable(kind))


@functools.cache
def _words_in(file: str) -> frozenset[str]:
    """Those that stand alone in quotes."""
    source = Path(file).read_bytes() if file.endswith(".py") and os.path.exists(file) else b""
    return frozenset(word.decode() for word in _WORD.findall(source))
