"""Turning exceptions into a model's status."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from . import devices
from .protocol import ModelFailure, Status


@contextmanager
def failing_as(status: Status, out_of_memory: Status = Status.OOM) -> Iterator[None]:
    try:
        yield
    except ModelFailure:
        raise
    except Exception as error:
        chosen = out_of_memory if devices.is_out_of_memory(error) else status
        raise ModelFailure(chosen, summary(error)) from error


def summary(error: BaseException) -> str:
    """One line for the exception that matters, which dynamo wraps in its own."""
    error = getattr(error, "inner_exception", None) or error
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return ": ".join([type(error).__name__, *lines[:1]])[:400]
