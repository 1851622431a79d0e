"""Keeping a user's code from doing again, in our processes, what it did outside its own."""

from __future__ import annotations

import builtins
import functools
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch

from ..watching.calls import REACHES_OUTSIDE
from ..watching.names import is_within
from .reach import is_the_models

_REMOVALS = ("os.remove", "shutil.rmtree")
_CHANGES = frozenset(
    [
        *("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.link", "os.symlink"),
        *("os.system", "os.posix_spawn", "subprocess.Popen", "sqlite3.connect"),
        *("socket.connect", "socket.sendto"),
    ]
)
_WRITING = os.O_WRONLY | os.O_RDWR
# What they write is their own: caches of built code, and temporary files.
_TRUSTED = (
    *("importlib", "_frozen_importlib_external", "tempfile", "ctypes", "platform", "triton"),
    *("numba", "torch._dynamo.convert_frame", "torch._inductor", "torch.utils.cpp_extension"),
)


@contextmanager
def sparing_files() -> Iterator[None]:
    """While a library is imported again. It may start its log afresh, or clear its outputs."""
    plain_open, importing = io.open, True

    @functools.wraps(plain_open)
    def spared(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        overwrites = mode.strip("bt") in ("w", "a", "w+", "a+") and not isinstance(file, int)
        if importing and overwrites and os.path.isfile(file) and _is_the_users(sys._getframe(1)):
            file = os.devnull
        return plain_open(file, mode, *args, **kwargs)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if importing and event in _REMOVALS and _is_the_users(sys._getframe(1)):
            path = Path(os.fsdecode(arguments[0]))
            if path.exists() and path.resolve().is_relative_to(Path.cwd()):
                raise PermissionError(f"its import removes {path}, which a check must not repeat")

    sys.addaudithook(audit)
    with mock.patch.object(builtins, "open", spared), mock.patch.object(io, "open", spared):
        try:
            yield
        finally:
            importing = False


def refuse_side_effects(within: CodeType) -> None:
    """For the life of this process. The eager run then fails, and so no compiled one follows."""

    def refuse(frame: FrameType) -> None:
        by_the_model = False
        for caller in _untrusted(frame):
            if by_the_model and caller.f_code is within:
                raise PermissionError(REACHES_OUTSIDE)
            by_the_model |= is_the_models(caller)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        opens = event == "open" and not isinstance(arguments[0], int) and arguments[2] & _WRITING
        if (opens and arguments[0] != os.devnull) or event in _CHANGES:
            refuse(sys._getframe(1))

    def save(*args: Any, **kwargs: Any) -> None:
        refuse(sys._getframe(1))
        start_saving(*args, **kwargs)

    sys.addaudithook(audit)
    saver: Any = torch.serialization._open_zipfile_writer_file  # which opens its file in C++
    start_saving, saver.__init__ = saver.__init__, save


def _is_the_users(frame: FrameType) -> bool:
    return any(map(is_the_models, _untrusted(frame)))


def _untrusted(frame: FrameType | None) -> Iterator[FrameType]:
    """The callers, up to the first that may write."""
    while frame and not is_within(frame.f_globals.get("__name__", ""), _TRUSTED):
        yield frame
        frame = frame.f_back
