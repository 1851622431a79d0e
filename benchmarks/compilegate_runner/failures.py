"""Turning exceptions into a model's status."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from .records import FAKE_CALL, Cause, ModelFailure, Status

_NO_MEMORY = "can't allocate memory|error: out of memory|_STATUS_ALLOC_FAILED"
_OF_A_FAKE_CALL = "failed to run FX node with fake tensors"  # is in each of dynamo's wrappers


@contextmanager
def failing_as(status: Status, out_of_memory: Status = Status.OOM) -> Iterator[None]:
    try:
        yield
    except ModelFailure:
        raise
    except Exception as error:
        chosen = out_of_memory if is_out_of_memory(error) else status
        raise ModelFailure(chosen, cause_of(error)) from error


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(each, (MemoryError, torch.cuda.OutOfMemoryError))
        or (isinstance(each, RuntimeError) and re.search(_NO_MEMORY, str(each)))
        for each in _chain(error)
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The exception, and then each one that has led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def cause_of(error: BaseException) -> Cause:
    """The exception that matters, which dynamo wraps in its own, and where it was raised."""
    source = _users_line(error)
    error = getattr(error, "inner_exception", None) or error
    kind, frames = type(error).__name__, traceback.extract_tb(error.__traceback__)
    # A generated file has another name in every run.
    written = [frame for frame in frames if len(Path(frame.filename).stem) < 40 and frame.line]
    place = f"{Path(written[-1].filename).name}:{written[-1].name}" if written else ""
    text = shortened(_headline(error) + _words_below(error), 400)
    return Cause(text, "exception", exception=kind, place=place, source=source)


def _lines(error: BaseException) -> list[str]:
    return [line.strip() for line in str(error).splitlines() if line.strip()]


def _headline(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *_lines(error)[:1]])


def _words_below(error: BaseException) -> str:
    """Some first lines say only that g++, one of Triton's workers or some op has failed."""
    lines = _lines(error)
    if lines[:1] == ["C++ compile error"]:
        messages = (line.partition(" error: ")[2] for line in lines)
        return next((f": {message}" for message in messages if message), "")
    if lines[:1] == ["An exception occurred in a subprocess:"]:
        return f" {lines[-1]}"
    if lines and lines[0].endswith(FAKE_CALL):
        inner = next((each for each in _chain(error) if _OF_A_FAKE_CALL not in str(each)), error)
        return "" if inner is error else f": {_headline(inner)}"
    return ""


def shortened(text: str, most: int) -> str:
    """Cut between words, since a part of a secret would not be recognised and redacted."""
    return text if len(text) <= most else re.sub(r"\s*\S*$", "", text[: most + 1])


def _users_line(error: BaseException) -> str:
    """Dynamo keeps the frames that it was tracing apart from its own."""
    frames = getattr(error, "real_stack", None) or traceback.extract_tb(error.__traceback__)
    places = [(Path(frame.filename), frame.lineno) for frame in frames]
    own = [
        f"{file.relative_to(Path.cwd())}:{line}"
        for file, line in places
        if file.is_relative_to(Path.cwd())
        and "site-packages" not in file.parts
        and not file.is_relative_to(Path(__file__).parent)
    ]
    return own[-1] if own else ""
