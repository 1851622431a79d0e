"""Making this process, and those that it starts, take built kernels from the store."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..protocol import BOOT
from .cpp import KeepingBuilds
from .joint import Joining, build_jointly
from .store import Store, Tally, key_of

# In the environment, for Triton's compile workers.
STORE, NOTES = "COMPILEGATE_KERNEL_STORE", "COMPILEGATE_KERNEL_NOTES"
TOOLCHAIN = "COMPILEGATE_TOOLCHAIN"
_joining = Joining()


def tally() -> Tally:
    return Tally(Path(os.environ[NOTES], f"tally-{os.getpgrp()}"))


def keep_kernels(store: str, scratch: str, device: str, *, together: bool = True) -> None:
    """Dynamo, AOTAutograd and Inductor are not touched: only what they hand to other compilers.

    This lasts as long as the process. ``scratch`` is for all processes of one run.
    Without ``together``, whatever is compiled from now on gets Inductor's own builds.
    """
    if store:
        _install(store, scratch, device)
        _joining.on, _joining.used = together, False
        # Of Inductor's caches, only this one ties a graph to binaries and not to their sources.
        with suppress(KeyError, AttributeError):
            sys.modules["torch._inductor.codecache"].PyCodeCache.cache_clear()


def store_in_use() -> Store | None:
    return Store(Path(os.environ[STORE])) if STORE in os.environ else None


def joint_builds_used() -> bool:
    return _joining.used


@functools.cache
def _install(store: str, scratch: str, device: str) -> None:
    notes = Path(scratch, "kernels")
    notes.mkdir(exist_ok=True)
    os.environ.update({STORE: store, NOTES: str(notes)})
    if importlib.util.find_spec("torch._inductor.cpp_builder"):
        builder: Any = importlib.import_module("torch._inductor.cpp_builder")
        if build := getattr(builder, "_run_compile_cmd", None):
            _keep_cpp(builder, KeepingBuilds(build, Store(Path(store)), notes, tally))
    triton = importlib.util.find_spec("triton") if device != "cpu" else None
    if triton and triton.origin and "TRITON_CACHE_MANAGER" not in os.environ:
        _keep_triton(Path(triton.origin).parent, notes)


def _keep_cpp(builder: Any, builds: KeepingBuilds) -> None:
    builder._run_compile_cmd = builds
    with suppress(AttributeError):  # a header that was precompiled before now may be stale
        importlib.import_module("torch._inductor.codecache")._precompile_header.cache_clear()
    if sys.platform == "linux":
        build_jointly(builds, _joining)


def _keep_triton(triton: Path, notes: Path) -> None:
    config = importlib.import_module("torch._inductor.config")
    helpers = Path(str(config.__file__)).with_name("runtime")
    compiler = shutil.which(os.environ.get("CC", "gcc"))  # for the launchers
    program = Path(compiler).read_bytes() if compiler else b""
    # Triton's own key lacks its runtime, its launchers' headers, and torch's helpers.
    os.environ[TOOLCHAIN] = key_of(sys.version, program, code_of(triton), code_of(helpers))
    os.environ["TRITON_CACHE_MANAGER"] = f"{__package__}.triton_cache:Manager"
    # A kernel's name holds its number, so one more kernel would rename all that follow it.
    config.triton.unique_kernel_names = False
    links = notes / "path"  # compile workers get our path, and need this package
    links.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (links / BOOT.parent.name).symlink_to(BOOT.parent)
    sys.path.append(str(links))


def code_of(package: Path) -> str:
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".c", ".h"))
    return key_of(*(path.read_bytes() for path in files))
