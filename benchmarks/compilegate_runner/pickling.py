"""Pickling a user's objects, with the code that no other process could import."""

from __future__ import annotations

import marshal
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle  # type: ignore[import-not-found, unused-ignore]
import torch


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # whose file cloudpickle would leave out
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # a config of torch's
            return pkgutil.resolve_name, (value.__name__,)
        if isinstance(value, FunctionType):
            self.globals_ref.setdefault(id(value.__globals__), _Globals(value.__globals__))
        return super().reducer_override(value)


def save(value: Any, path: Path, pickler: type[Pickler] = Pickler) -> None:
    """Unlike a plain pickle, it keeps views of one storage together."""
    with path.open("wb") as file:
        # Not by the name torch.save, which a test may have mocked.
        torch.serialization.save(value, file, SimpleNamespace(__name__="", Pickler=pickler), 5)


def load(path: Path) -> Any:
    return torch.load(path, weights_only=False)


class _Globals:
    """Those of a function that is copied whole. Dynamo needs them to be an importable module's."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._known = {key: names.get(key) for key in ("__name__", "__package__", "__file__")}

    def __reduce__(self) -> Any:
        return _new_globals, (self._known,)


def _new_globals(known: Mapping[str, Any]) -> dict[str, Any]:
    name = f"copied_{known['__name__']}".replace(".", "_")
    while name in sys.modules:
        name += "_"
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(known, __name__=name)
    return vars(sys.modules[name])
