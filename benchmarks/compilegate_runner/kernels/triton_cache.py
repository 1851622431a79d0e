"""Triton's cache, backed by the store. Triton's compile workers import this module too."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from triton.runtime.cache import FileCacheManager

from .keeping import STORE, TOOLCHAIN, tally
from .store import Store, key_of


def _foreign_builtins() -> list[bytes]:
    """Triton's key skips functions that are marked as its builtins, whoever wrote them."""
    files = {
        vars(module).get("__file__") or os.devnull
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not name.startswith("triton.")
        if _defines_a_builtin(module, name, len(vars(module)))
    }
    return sorted(Path(file).read_bytes() for file in files)


@functools.cache
def _defines_a_builtin(module: ModuleType, name: str, size: int) -> bool:
    """Thousands of modules are loaded, so each is searched again only if its ``size`` changes."""
    functions = (value for value in list(vars(module).values()) if type(value) is FunctionType)
    return any(one.__module__ == name and hasattr(one, "__triton_builtin__") for one in functions)


class Manager(FileCacheManager):  # type: ignore[misc]
    """Triton's own key covers the kernel's source, its options, the GPU and ptxas's version."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key, override, dump)
        self._store = None if override or dump else Store(Path(os.environ[STORE]))

    def get_group(self, filename: str) -> dict[str, str] | None:
        if not self.has_file(f"__grp__{filename}") and (files := self._restore(filename)):
            super().put_group(filename, files)
        group: dict[str, str] | None = super().get_group(filename)
        return group

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        self._keep(filename, {name: Path(path).read_bytes() for name, path in group.items()})
        return super().put_group(filename, group)

    def get_file(self, filename: str) -> Any:
        if filename.endswith(".so") and not self.has_file(filename):  # a launcher, in C
            self._restore(filename)
        return super().get_file(filename)

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        if filename.endswith(".so"):
            self._keep(filename, {filename: data})
        return super().put(data, filename, binary)

    def _key(self, filename: str) -> str:
        return key_of(os.environ[TOOLCHAIN], self.key, filename, *_foreign_builtins())

    def _restore(self, filename: str) -> dict[str, str]:
        files = self._store.get(self._key(filename)) if self._store else None
        if files:
            tally().add(self._key(filename), kept=True)
        return {
            name: FileCacheManager.put(self, data, name) for name, data in (files or {}).items()
        }

    def _keep(self, filename: str, files: dict[str, bytes]) -> None:
        if self._store:
            self._store.put(self._key(filename), files)
            tally().add(self._key(filename), kept=False)
