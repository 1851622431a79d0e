"""Getting the C++ compiler ready on an idle core, while this process warms up Inductor's Python."""

from __future__ import annotations

import importlib
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from ..processes.starting import bare_fork, die_with_parent

_MOST_SECONDS = 300


@contextmanager
def getting_ready(set_up: Callable[[], None] = lambda: None) -> Iterator[None]:
    """A fork does the work, after ``set_up``, and leaves only files in Inductor's own cache.

    Inductor makes whatever it does not find there, so a failure here costs nothing but time.
    """
    for name in ("codecache", "cpp_builder"):
        with suppress(ImportError):
            importlib.import_module(f"torch._inductor.{name}")

    def work() -> None:
        die_with_parent()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        set_up()
        _try_instruction_sets()
        _precompile_header()

    pid = bare_fork(work)
    try:
        yield
    finally:
        os.waitpid(pid, 0)


def _try_instruction_sets() -> None:
    """Inductor builds trial programs for each that the CPU has, but one after another."""
    sets = importlib.import_module("torch._inductor.cpu_vec_isa")
    offered = set(sets.x86_isa_checker())
    usable = [isa for isa in sets.supported_vec_isa_list if offered.issuperset(str(isa).split())]
    with ThreadPoolExecutor() as pool:
        list(pool.map(bool, usable))


def _precompile_header() -> None:
    """Inductor does that when it is handed its first kernel, even one that is never built."""
    cache = importlib.import_module("torch._inductor.codecache").CppPythonBindingsCodeCache
    cache.load_pybinding_async([], "", submit_fn=lambda _: None)
