"""Turning exceptions into a model's status."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import devices
from .records import Cause, ModelFailure, Status


@contextmanager
def failing_as(status: Status, out_of_memory: Status = Status.OOM) -> Iterator[None]:
    try:
        yield
    except ModelFailure:
        raise
    except Exception as error:
        chosen = out_of_memory if devices.is_out_of_memory(error) else status
        raise ModelFailure(chosen, cause_of(error)) from error


def cause_of(error: BaseException) -> Cause:
    """The exception that matters, which dynamo wraps in its own, and where it was raised."""
    error = getattr(error, "inner_exception", None) or error
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    kind, frames = type(error).__name__, traceback.extract_tb(error.__traceback__)
    # A generated file has another name in every run.
    written = [frame for frame in frames if len(Path(frame.filename).stem) < 40 and frame.line]
    place = f"{Path(written[-1].filename).name}:{written[-1].name}" if written else ""
    return Cause(": ".join([kind, *lines[:1]])[:400], "exception", exception=kind, place=place)
