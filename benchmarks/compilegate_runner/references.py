"""Resolving ``module:name`` and ``file.py:name`` references."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any


class UnknownName(LookupError):
    """A backend, model or callable that does not exist."""

    def __init__(self, kind: str, name: str, known: list[str]) -> None:
        close = get_close_matches(name, known, n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known[:20])}."
        super().__init__(f"unknown {kind} {name!r}. {hint}")


def is_reference(value: object) -> bool:
    """Of a setting's value: it names a function, and is not just a text."""
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def resolve(reference: str) -> Any:
    place, _, dotted = reference.rpartition(":")
    found: Any = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    for name in dotted.split("."):
        if not hasattr(found, name):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise UnknownName(f"name in {place}:", name, public)
        found = getattr(found, name)
    return found


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        error.msg += ". Add its package to the suite's `requirements`, or name a file.py"
        raise


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    if (path.parent / "__init__.py").exists() and path.stem.isidentifier():
        top = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        sys.path.append(str(top))
        dotted = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
        package = importlib.util.find_spec(dotted.partition(".")[0])
        if package and Path(package.origin or "").is_relative_to(top):  # not another of that name
            sys.dont_write_bytecode = True
            return importlib.import_module(dotted)
    # Dynamo imports a function's module by name, so the name must be unique and registered.
    name = path.stem if path.stem.isidentifier() else "user_file"
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    # Bytecode is keyed on whole seconds and size, which would hide a quick edit.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
