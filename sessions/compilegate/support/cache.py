"""The machine-wide cache folder, and locks on what is in it."""

from __future__ import annotations

import fcntl
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from compilegate_runner.kernels.store import Store

from .console import notice
from .errors import UsageError
from .files import digest, file_name

SCRATCH_PREFIX = "compilegate-"
_LIMIT, _USUAL_GIGABYTES = "COMPILEGATE_KERNEL_GB", 2


def cache_directory(*parts: str) -> Path:
    root = os.environ.get("COMPILEGATE_CACHE") or platformdirs.user_cache_dir("compilegate")
    path = shell_safe(Path(root)).joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Its name tells ``prune`` that it is ours, if a killed session leaves it behind."""
    return tempfile.TemporaryDirectory(
        prefix=SCRATCH_PREFIX, dir=cache_directory("scratch"), ignore_cleanup_errors=True
    )


def shell_safe(folder: Path) -> Path:
    """The folder, or a link to it: Inductor splits its compiler's command at spaces and quotes."""
    folder = folder.absolute()
    if not re.search(r"[\s'\"\\]", str(folder)):
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    links = Path(tempfile.gettempdir(), f"compilegate-{os.getuid()}")
    links.mkdir(mode=0o700, exist_ok=True)
    if links.lstat().st_uid != os.getuid():
        raise UsageError(f"{links} is another user's. Set TMPDIR, or use a cache with no space.")
    with suppress(FileExistsError):
        (links / digest(folder)).symlink_to(folder)
    return links / digest(folder)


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


@contextmanager
def locked(
    name: str, waiting_for: str, *, shared: bool = False, wait: bool = True
) -> Iterator[None]:
    """Hold a machine-wide lock. The kernel frees it if the holder dies.

    Without ``wait``, a lock that is taken raises BlockingIOError.
    """
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with (cache_directory("locks") / file_name(name)).open("a") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            notice(f"waiting for {waiting_for}")
            fcntl.flock(file, kind)
        yield
