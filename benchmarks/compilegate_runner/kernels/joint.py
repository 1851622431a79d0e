"""Building a graph's C++ kernels in one call, since most of each call is the same work."""

from __future__ import annotations

import importlib
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .cpp import DIRECTIVE, Command, KeepingBuilds, Setup, write
from .store import key_of

# Without these, the bits of a result may depend on what the compiler chose to inline.
_EXACT_MATH = frozenset({"-ffp-contract=off", "-fno-unsafe-math-optimizations"})
# Kernels in one call: fewer do not pay for another core, and more would take more memory.
_FEWEST, _MOST = 8, 32
_PARTS = re.compile(
    r"(?P<header>.*?#include[^\n]*\n)(?P<kernel>.*)"
    r"(?P<python>// Python bindings.*#include[^\n]*\n)(?P<binding>.*)",
    re.DOTALL,
)


@dataclass
class Joining:
    on: bool = False
    used: bool = False


@dataclass(frozen=True)
class _Waiting:
    argtypes: Sequence[str]
    source: str


def build_jointly(builds: KeepingBuilds, joining: Joining) -> None:
    """A graph's module hands over its kernels one by one, and then waits for them all."""
    compiler = importlib.import_module("torch._inductor.async_compile").AsyncCompile
    alone, wait = compiler.cpp_pybinding, compiler.wait

    def defer(self: Any, argtypes: Sequence[str], source: str) -> Any:
        plain = len(DIRECTIVE.findall(source.encode())) == 1  # no macro can reach a neighbour
        if joining.on and plain:
            return _Waiting(argtypes, source)
        return alone(self, argtypes, source)

    def build_and_wait(self: Any, scope: dict[str, Any]) -> None:
        waiting = {name: value for name, value in scope.items() if type(value) is _Waiting}
        if loaded := _load(builds, list(waiting.values())):
            joining.used = True
        else:
            loaded = [alone(self, kernel.argtypes, kernel.source) for kernel in waiting.values()]
        scope.update(zip(waiting, loaded, strict=True))
        wait(self, scope)

    compiler.cpp_pybinding, compiler.wait = defer, build_and_wait


def _load(builds: KeepingBuilds, kernels: Sequence[_Waiting]) -> list[Any]:
    """Inductor still writes each kernel's source and command, and loads its binary.

    Each binding gets a name of its own. So one library can hold many, and Inductor's caches file
    it apart from what Inductor builds itself. A failure gives nothing: errors must be its own too.
    """
    base = importlib.import_module("torch._inductor.codecache").CppPythonBindingsCodeCache
    tasks: list[Any] = []
    loaders, alike = [], defaultdict(list)
    with suppress(Exception):
        for kernel in kernels:
            own = {"entry_function": f"kernel_{key_of(kernel.source)[:20]}", "cache": {}}
            cache: Any = type("Joint", (base,), own)
            loaders.append(cache.load_pybinding_async(*astuple(kernel), submit_fn=tasks.append))
        for line in dict.fromkeys(task.args[1][0].get_command_line() for task in tasks):
            if (command := Command.parse(line, "")) is None or _EXACT_MATH - set(command.words):
                return []
            alike[command.words, *DIRECTIVE.findall(command.source.read_bytes())].append(command)
        for commands in alike.values():
            if (setup := builds.setup_of(commands[0])) is None:
                return []
            _Libraries(builds, setup).provide(commands)
        return [load() for load in loaders]
    return []


@dataclass(frozen=True)
class _Libraries:
    """In the store, each kernel's entry names the entry of the library that holds it."""

    builds: KeepingBuilds
    setup: Setup

    def provide(self, commands: Sequence[Command]) -> None:
        missing = [command for command in commands if not self._restore(command)]
        threads = importlib.import_module("torch._inductor.async_compile").get_compile_threads()
        calls = max(min(threads, len(missing) // _FEWEST), math.ceil(len(missing) / _MOST))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(self._build, (missing[start::calls] for start in range(calls))))

    def _restore(self, command: Command) -> bool:
        if not (entry := self.builds.store.get(self._key(command))):
            return False
        library = _library(command, entry["library"].decode())
        if not library.exists():
            if not (entry := self.builds.store.get(library.stem)):
                return False
            write(library, entry["binary"])
        self._place(library, command, kept=True)
        return True

    def _build(self, commands: Sequence[Command]) -> None:
        source = _joined([command.source.read_text("utf-8") for command in commands])
        with tempfile.TemporaryDirectory(dir=self.builds.notes) as folder:
            binary = _compile(commands[0], source, Path(folder))
        write(library := _library(commands[0], key_of(binary)), binary)
        for command in commands:
            self._place(library, command, kept=False)
        if self.setup.unchanged():
            self.builds.store.put(library.stem, {"binary": binary})
            for command in commands:
                self.builds.store.put(self._key(command), {"library": library.stem.encode()})

    def _place(self, library: Path, command: Command, *, kept: bool) -> None:
        with suppress(FileExistsError):
            os.link(library, command.output)
        self.builds.tally().add(self._key(command), kept=kept)

    def _key(self, command: Command) -> str:
        return key_of(self.setup.digest, command.source.read_bytes())


def _joined(sources: Sequence[str]) -> str:
    """All kernels come before Python's headers, so that each sees only what it would see alone."""
    parts: list[Any] = [_PARTS.fullmatch(source) for source in sources]
    kernels, bindings = [], []
    for number, part in enumerate(parts):
        kernel = re.sub(r'extern "C"(?=\s+void\s+kernel\()', "", part["kernel"])
        kernels.append(f"namespace joint{number} {{\n{kernel}\n}}")
        bindings.append(f"namespace joint{number} {{\n{part['binding']}\n}}")
    return "\n".join([parts[0]["header"], *kernels, parts[0]["python"], *bindings])


def _compile(first: Command, source: str, folder: Path) -> bytes:
    """Reading torch's libraries is a third of a small build, so empty ones stand in for them.

    The binary names the same libraries, and finds its symbols in the real ones when it is loaded.
    """
    (compiler, *flags), name = first.words, first.source.name
    (folder / name).write_text(source, "utf-8")
    (folder / "empty.s").touch()
    run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
    run([compiler, "empty.s", "-shared", "-nostdlib", "-o", "empty.so"])
    for flag in flags:
        if flag.startswith("-ltorch"):
            shutil.copy(folder / "empty.so", folder / f"lib{flag.removeprefix('-l')}.so")
    run([compiler, folder / name, "-L.", "-Wl,--no-as-needed", *flags, "-o", "joint.so"])
    return (folder / "joint.so").read_bytes()


def _library(command: Command, key: str) -> Path:
    return command.output.parent.parent / f"{key}.so"
