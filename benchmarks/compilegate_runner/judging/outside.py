"""Keeping a recorded call from doing again what it did outside its process."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import torch

from ..state.reach import is_the_models
from ..watching.calls import REACHES_OUTSIDE
from .eager import Call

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
    *("importlib", "tempfile", "ctypes", "platform", "triton", "numba"),
    *("torch._dynamo.convert_frame", "torch._inductor", "torch.utils.cpp_extension"),
)


def refuse_side_effects() -> None:
    """For the life of this process. The eager run then fails, and so no compiled one follows."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        opens = event == "open" and not isinstance(arguments[0], int) and arguments[2] & _WRITING
        if (opens and arguments[0] != os.devnull) or event in _CHANGES:
            _refuse(sys._getframe(1))

    def save(*args: Any, **kwargs: Any) -> None:
        _refuse(sys._getframe(1))
        start_saving(*args, **kwargs)

    sys.addaudithook(audit)
    saver: Any = torch.serialization._open_zipfile_writer_file  # which opens its file in C++
    start_saving, saver.__init__ = saver.__init__, save


def _refuse(frame: FrameType | None) -> None:
    by_the_model = False
    while frame and not frame.f_globals.get("__name__", "").startswith(_TRUSTED):
        if by_the_model and frame.f_code is Call.__call__.__code__:
            raise PermissionError(REACHES_OUTSIDE)
        by_the_model |= is_the_models(frame)
        frame = frame.f_back
