"""The store of built kernels: which runs may use it, and how large it may grow."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

from compilegate_runner.kernels.store import Store

from ..envs.environments import Environment
from ..options.table import Options
from ..support.cache import cache_directory
from ..support.errors import UsageError
from ..support.files import digest
from . import machine

_LIMIT, _USUAL_GIGABYTES = "COMPILEGATE_KERNEL_GB", 2


def keeps_kernels(options: Options) -> bool:
    """Whatever measures the time or the cost of compiling builds every kernel."""
    measures = options.task in ("performance", "compile_cost") or options.warm_start_latency
    cold = options.with_compile_cost or options.cold_start_latency
    return not (measures or cold or options.kernel_cache is False)


def trimmed_store(unused_days: float = math.inf) -> tuple[Store, int]:
    """The store, within its limit, and the number of kernels that it lost to get there."""
    text = os.environ.get(_LIMIT, "").strip()
    try:
        gigabytes = float(text or _USUAL_GIGABYTES)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise UsageError(f"{_LIMIT} is {text[:40]!r}. Set it to a number of gigabytes, such as 2.")
    store = Store(cache_directory("kernels"))
    return store, store.evict(gigabytes * 1e9, unused_days * 86_400)


def toolchain_cache(env: Environment, variables: Mapping[str, str]) -> Path:
    """Where Inductor keeps what it has found out about this env's C++ compiler."""
    owner = env.key or digest(env.python)
    return cache_directory("toolchain", owner, machine.compiler_digest(variables))
