"""Making this process, and those that it starts, take built kernels from the store."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..protocol import BOOT, Job
from .cpp import KeepingBuilds
from .store import Store, Tally, key_of

STORE, TOOLCHAIN = "COMPILEGATE_KERNEL_STORE", "COMPILEGATE_TOOLCHAIN"


def tally() -> Tally:
    return Tally(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], f"tally-{os.getpgrp()}"))


def keep_kernels(job: Job) -> None:
    """Dynamo, AOTAutograd and Inductor are not touched: only what they hand to other compilers."""
    if not job.kernel_store or os.environ.get(STORE) == job.kernel_store:
        return
    os.environ[STORE] = job.kernel_store
    if importlib.util.find_spec("torch._inductor.cpp_builder"):
        builder: Any = importlib.import_module("torch._inductor.cpp_builder")
        if build := getattr(builder, "_run_compile_cmd", None):
            notes = Path(job.scratch, "headers")
            notes.mkdir(exist_ok=True)
            store = Store(Path(job.kernel_store))
            builder._run_compile_cmd = KeepingBuilds(build, store, job.toolchain, notes, tally)
    triton = importlib.util.find_spec("triton") if job.settings.device != "cpu" else None
    if triton and triton.origin and "TRITON_CACHE_MANAGER" not in os.environ:
        os.environ[TOOLCHAIN] = key_of(job.toolchain, sys.version, code_of(Path(triton.origin)))
        os.environ["TRITON_CACHE_MANAGER"] = f"{__package__}.triton_cache:Manager"
        # A kernel's name holds its number, so one more kernel would rename all that follow it.
        importlib.import_module("torch._inductor.config").triton.unique_kernel_names = False
        links = Path(job.scratch, "path")  # compile workers get our path, and need this package
        links.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (links / BOOT.parent.name).symlink_to(BOOT.parent)
        sys.path.append(str(links))


def code_of(package: Path) -> str:
    """Triton's own key has its compiler, but neither its runtime nor its launchers' headers."""
    files = sorted(path for path in package.parent.rglob("*") if path.suffix in (".py", ".c", ".h"))
    return key_of(*(path.read_bytes() for path in files))
