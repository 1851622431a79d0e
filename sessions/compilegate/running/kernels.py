"""The store of built kernels: which runs may use it, and how large it may grow."""

from __future__ import annotations

import math
import os

from compilegate_runner.kernels.store import Store

from ..options.table import Options
from ..support.cache import cache_directory
from ..support.errors import UsageError

_LIMIT, _USUAL_GIGABYTES = "COMPILEGATE_KERNEL_GB", 2


def keeps_kernels(options: Options) -> bool:
    """Whatever measures the time or the cost of compiling builds every kernel."""
    measures = options.task in ("performance", "compile_cost") or options.warm_start_latency
    return not (measures or options.cold_start_latency or options.kernel_cache is False)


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
