"""Acting when a module is imported, so that we need import nothing before the user does."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Around = Callable[[ModuleType], AbstractContextManager[object]]


def around_import(name: str, around: Around) -> None:
    """The module's own code runs within ``around``. For one that is imported, nothing does."""
    if name in sys.modules:
        with around(sys.modules[name]):
            return
    sys.meta_path.insert(0, _Finder(name, around))


class _Finder:
    def __init__(self, name: str, around: Around) -> None:
        self._name, self._around = name, around
        self._asking = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != self._name or self._asking:
            return None
        self._asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec, self._around)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for the real loader only until the module has been made."""

    def __init__(self, spec: ModuleSpec, around: Around) -> None:
        self._spec, self._loader, self._around = spec, spec.loader, around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        self._spec.loader = module.__loader__ = self._loader
        with self._around(module):
            self._loader.exec_module(module)
