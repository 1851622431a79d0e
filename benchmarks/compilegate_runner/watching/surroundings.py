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
from collections.abc import Callable, Iterable, Iterator, Mapping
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
_WORD = re.compile(rb"""["']([\w.:+-]+)["']""")
_DOTTED = re.compile(rb"\b\w+(?:\.\w+)+")
_ON_OR_OFF = re.compile(r"true|false|yes|no|on|off|\d{0,2}", re.IGNORECASE)


@dataclass(frozen=True)
class Surroundings:
    """``values`` has those of each owner, which is named as ``module`` or ``module:name``."""

    values: Mapping[str, Mapping[str, Any]]
    variables: Mapping[str, str]

    def choices(self) -> object:
        """Without numbers, which often only count."""
        return self.variables, [
            (owner, name, value)
            for owner, values in self.values.items()
            for name, value in values.items()
            if type(value) not in (int, float)
        ]

    def changes(self) -> list[Callable[[], ExitStack]]:
        """One for each value that differs in an imported module. The variables are set at once."""
        os.environ.update(self.variables)
        found: list[Callable[[], ExitStack]] = []
        for reference, values in self.values.items():
            if reference.partition(":")[0] in sys.modules:
                with suppress(Exception):  # a test has made it
                    owner = pkgutil.resolve_name(reference)
                    now = owner if type(owner) is dict else vars(owner)
                    found += [
                        functools.partial(_patched, owner, name, value)
                        for name, value in values.items()
                        if type(now.get(name)) is not type(value) or now.get(name) != value
                    ]
        return found


def _patched(owner: Any, name: str, value: Any) -> ExitStack:
    undo = ExitStack()
    with suppress(Exception):  # it is frozen
        if type(owner) is dict:
            undo.enter_context(mock.patch.dict(owner, {name: value}))
        else:
            undo.enter_context(mock.patch.object(owner, name, value, create=True))
    return undo


def surroundings_of(definers: Iterable[str]) -> Surroundings:
    """Those of the Python modules that define what is called, and of what they have imported."""
    values: dict[str, dict[str, Any]] = {}
    variables: dict[str, str] = {}
    modules = _with_their_imports(definers)
    quoted = [_found_in(module, _WORD) for module in modules]

    def is_no_secret(value: Any) -> bool:
        """A text is taken only if it is a switch, or the source spells it out itself."""
        if type(value) is not str:
            return type(value) is not bytes
        return bool(_ON_OR_OFF.fullmatch(value)) or any(value in words for words in quoted)

    for module in modules:
        with suppress(Exception):  # a proxy may raise anything
            for reference, members in _owners(module):
                kinds: Any = zip(members, map(type, members.values()), strict=True)
                found = (name for name, kind in kinds if _is_a_setting(kind))
                own = (name for name in found if type(name) is str and name[:2] != "__")
                if kept := {name: members[name] for name in own if is_no_secret(members[name])}:
                    values[reference] = kept
    for name in sorted(name for name in os.environ if any(name in words for words in quoted)):
        if is_no_secret(os.environ[name]):
            variables[name] = os.environ[name]
    return Surroundings(values, variables)


def _with_their_imports(definers: Iterable[str]) -> list[ModuleType]:
    """Only within their own packages."""
    found = {name for name in definers if name in sys.modules and not is_foreign(name)}
    for name in list(found):
        top, values = name.partition(".")[0], list(vars(sys.modules[name]).values())
        used = {value.__name__ for value in values if type(value) is ModuleType}
        used |= {value.__module__ for value in values if type(value) is FunctionType}
        if top in used:  # and so it may write `lib.config.FUSED`
            dotted = _found_in(sys.modules[name], _DOTTED)
            used |= {path.rsplit(".", cut)[0] for path in dotted for cut in range(3)}
        found |= {one for one in used if one in sys.modules and one.partition(".")[0] == top}
    return [sys.modules[name] for name in sorted(found - {"__main__"})]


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
def _found_in(module: ModuleType, pattern: re.Pattern[bytes]) -> frozenset[str]:
    file = vars(module).get("__file__") or ""
    source = Path(file).read_bytes() if file.endswith(".py") and os.path.exists(file) else b""
    return frozenset(word.decode() for word in pattern.findall(source))
