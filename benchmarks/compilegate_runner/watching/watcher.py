"""Starting to watch a process, without importing torch before its own code does."""

from __future__ import annotations

import atexit
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .calls import Watch
from .imports import around_import


class Watcher:
    """Nothing is recorded until it has a ``folder``."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._hooks: Any = None
        self.folder: Path | None = None
        self.test = ""
        around_import("torch", self._with_torch)
        for name in watch.names:
            for module in filter(None, (name, name.rpartition(".")[0])):
                around_import(module, partial(self._with_functions, name))

    def close(self) -> None:
        if self._hooks and self.folder:
            self._hooks.recorder.write_tally()
        self.folder = None

    @contextmanager
    def _with_torch(self, _: ModuleType) -> Iterator[None]:
        yield
        from .hooks import Hooks
        from .recorder import Recorder

        self._hooks = Hooks(Recorder(self._watch, self))

    @contextmanager
    def _with_functions(self, name: str, module: ModuleType) -> Iterator[None]:
        yield
        if self._hooks:
            self._hooks.wrap_functions(module, name)


def run_script(watch: Watch, folder: Path, command: Sequence[str]) -> None:
    """As ``python`` would run ``command``, which starts with a file or with ``-m``."""
    watcher = Watcher(watch)
    is_module = command[0] == "-m"
    watcher.folder, watcher.test = folder, " ".join(command[: 1 + is_module])
    atexit.register(watcher.close)
    sys.argv[:] = command[is_module:]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0])))
    if is_module:
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    elif os.path.isdir(command[0]):
        runpy.run_path(command[0], run_name="__main__")
    else:  # runpy cannot leave argv as it was typed and also give the file its whole path
        main = sys.modules["__main__"] = ModuleType("__main__")
        file = main.__file__ = os.path.abspath(command[0])
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
