"""What classes and calls are named in results. No name depends on a test, or on their order."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .calls import digest_of


def is_within(module: str, watched: Sequence[str]) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in watched)


def of_class(kind: Any) -> str:
    """Or of a function."""
    return f"{kind.__module__}.{kind.__qualname__}".replace(".<locals>", "")


def is_importable(kind: type) -> bool:
    return "<" not in kind.__qualname__


def of_callee(callee: Any) -> str:
    while isinstance(callee, functools.partial):
        callee = callee.func
    if isinstance(callee, MethodType):
        return f"{of_class(type(callee.__self__))}.{getattr(callee, '__name__', 'call')}"
    if isinstance(callee, FunctionType | type | BuiltinFunctionType):
        return of_class(callee)
    own = getattr(callee, "__dict__", {})  # its own __getattr__ may raise anything
    callee = own.get("_modules", {}).get("_orig_mod", callee)
    return of_class(callee if "__qualname__" in own else type(callee))


def of_subject(callee: str, compiled: Mapping[str, Any] | None, prefix: str) -> str:
    """What the user compiles has its settings in brackets, as in ``lib.Net[inductor+dynamic]``."""
    name = prefix + callee.removeprefix("__main__.")
    if compiled is None:
        return name
    backend, options = compiled.get("backend", "inductor"), compiled.get("options")
    words = (
        backend if isinstance(backend, str) else of_callee(backend).rpartition(".")[2],
        compiled.get("mode", "").replace("default", ""),
        {True: "dynamic", False: "static", None: ""}[compiled.get("dynamic")],
        "fullgraph" if compiled.get("fullgraph") else "",
        options and "options=" + digest_of(re.sub(r"0x\w+", "", repr(sorted(options.items()))))[:6],
    )
    return f"{name}[{'+'.join(filter(None, words))}]"


def subclasses(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield from subclasses(child)


def classes_run_by(kind: type) -> Iterator[str]:
    """Itself and its bases, but for those whose ``forward`` it has replaced."""
    forward = getattr(kind, "forward", None)
    return (
        of_class(base) for base in kind.__mro__ if vars(base).get("forward", forward) is forward
    )


def places(watched: Iterable[str]) -> dict[str, str]:
    """The folder or file of each. A function's is that of its module."""
    found = {}
    for name in watched:
        parent, _, last = name.rpartition(".")
        module = sys.modules.get(name)
        if module is None and last in getattr(sys.modules.get(parent), "__dict__", ()):
            module = sys.modules[parent]
        known = getattr(module, "__dict__", {})
        found[name] = next(iter(known.get("__path__", ())), None) or known.get("__file__") or ""
    return found


def own_paths(path: Iterable[str]) -> tuple[str, ...]:
    """Without the interpreter's own, and those of installed packages."""
    installed = [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    folders = (Path(os.path.abspath(entry)) for entry in path)
    own = (
        folder
        for folder in folders
        if not (folder.name.endswith("-packages") or any(map(folder.is_relative_to, installed)))
    )
    return tuple(dict.fromkeys(map(str, own)))
