"""Turning exceptions into a model's status."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import devices
from .records import FAKE_CALL, Cause, ModelFailure, Status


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
    source = _users_line(error)
    error = getattr(error, "inner_exception", None) or error
    kind, frames = type(error).__name__, traceback.extract_tb(error.__traceback__)
    # A generated file has another name in every run.
    written = [frame for frame in frames if len(Path(frame.filename).stem) < 40 and frame.line]
    place = f"{Path(written[-1].filename).name}:{written[-1].name}" if written else ""
    text = shortened(_headline(error) + _compilers_words(_lines(error)) + _ops_words(error), 400)
    return Cause(text, "exception", exception=kind, place=place, source=source)


def _lines(error: BaseException) -> list[str]:
    return [line.strip() for line in str(error).splitlines() if line.strip()]


def _headline(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *_lines(error)[:1]])


def _ops_words(error: BaseException) -> str:
    """Dynamo's first line is the same for every op that raises on its fake tensors."""
    if not _headline(error).endswith(FAKE_CALL):
        return ""
    inner: BaseException | None = error
    while inner is not None and "failed to run FX node with fake tensors" in str(inner):
        inner = inner.__cause__ or inner.__context__
    return "" if inner is None or inner is error else f": {_headline(inner)}"


def _compilers_words(lines: list[str]) -> str:
    """Inductor's first line says only that g++ or one of Triton's workers has failed."""
    if lines[:1] == ["C++ compile error"]:
        errors = (line.partition(" error: ")[2] for line in lines)
        return next((f": {error}" for error in errors if error), "")
    return f" {lines[-1]}" if lines[:1] == ["An exception occurred in a subprocess:"] else ""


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
