"""Giving up on an eager run that does not end, as a loop may not on input of our making."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .trial import Trial

_LEAST_SECONDS = 20
_TIMES_THE_EXAMPLE = 200


class _NeverEnds(Exception):
    pass


@contextmanager
def as_long_as_is_plausible(example: Trial) -> Iterator[None]:
    """No alarm would do, since only the main thread gets signals."""
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_NeverEnds)
    seconds = _LEAST_SECONDS + _TIMES_THE_EXAMPLE * example.seconds
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
