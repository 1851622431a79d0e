"""Building a model's Triton kernels on the cores that other models have left."""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import Any

_MODULE = "torch._inductor.async_compile"


def use_more_threads(threads: int, once_there_is: Path) -> None:
    """Inductor asks before each kernel, and builds by itself until its workers have started."""
    if importlib.util.find_spec(_MODULE):
        compilers: Any = importlib.import_module(_MODULE)
        if own := getattr(compilers, "get_compile_threads", None):
            compilers.get_compile_threads = lambda: max(own(), threads * once_there_is.exists())
