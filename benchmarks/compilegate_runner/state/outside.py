"""Keeping a user's code from doing again, in our processes, what it did outside its own."""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch

from ..watching.calls import REACHES_OUTSIDE
from ..watching.names import is_within
from .reach import is_the_models

_CLOCK_SECONDS = 0.02  # by which a file's time may lag
_FOLDERS = ("dir_fd", "src_dir_fd", "dst_dir_fd")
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
    """While a library is imported again. It may start its log afresh, or clear its outputs.

    The files that were there before stay as they are, and the library is not told so.
    """
    since, importing = time.time() - _CLOCK_SECONDS, True
    plain_open, plain_remove = io.open, os.remove

    def is_spared(path: Any, kwargs: Mapping[str, Any]) -> bool:
        if not importing or isinstance(path, int) or any(map(kwargs.get, _FOLDERS)):
            return False
        exists = os.path.isfile(path) or os.path.isdir(path)
        return exists and os.path.getmtime(path) < since and _is_the_users(sys._getframe(2))

    @functools.wraps(plain_open)
    def opening(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if ("w" in mode or "a" in mode) and is_spared(file, kwargs):
            file, name = tempfile.mkstemp()
            plain_remove(name)
        return plain_open(file, mode, *args, **kwargs)

    def removing(remove: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(remove)
        def spare(path: Any, *args: Any, **kwargs: Any) -> None:
            if not is_spared(path, kwargs):
                remove(path, *args, **kwargs)

        return spare

    def moving(move: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(move)
        def spare(src: Any, dst: Any, **kwargs: Any) -> None:
            if is_spared(src, kwargs):
                return
            if is_spared(dst, kwargs) and os.path.isfile(src):
                plain_remove(src)
            else:
                move(src, dst, **kwargs)

        return spare

    with (
        mock.patch.object(builtins, "open", opening),
        mock.patch.object(io, "open", opening),
        mock.patch.object(shutil, "rmtree", removing(shutil.rmtree)),
        mock.patch.multiple(os, remove=removing(os.remove), unlink=removing(os.unlink)),
        mock.patch.multiple(os, rename=moving(os.rename), replace=moving(os.replace)),
    ):
        try:
            yield
        finally:
            importing = False  # for a library that has imported one of these by its name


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
