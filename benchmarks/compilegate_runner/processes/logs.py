"""What a worker leaves behind for people to read, within a size limit."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

KEPT_BYTES = 1_000_000
CODE = "code"  # beside the log
_KEPT_CODE_BYTES = 10_000_000


def tail(log: Path) -> bytes:
    """The end of a log, from the start of a line: half a secret would not be recognised."""
    with log.open("rb") as file:
        cut = file.seek(max(0, log.stat().st_size - KEPT_BYTES))
        data = file.read(KEPT_BYTES)
    return b"[earlier output was dropped]\n" + data.partition(b"\n")[2] if cut else data


def cap(log: Path) -> None:
    """The writer must have opened the log for appending, so that it follows the new end."""
    with suppress(FileNotFoundError):
        if log.stat().st_size > 2 * KEPT_BYTES:
            kept = tail(log)
            with log.open("ab") as file:
                file.truncate(0)
                file.write(kept)


def keep_generated_code(cache: Path, folder: Path) -> None:
    """Inductor's output for each graph, which quotes the graph and holds all its kernels."""
    room = _KEPT_CODE_BYTES
    for path in sorted(cache.glob("??/*.py"), key=lambda path: -path.stat().st_size):
        size = path.stat().st_size
        if size <= room and b"\ndef benchmark_compiled" in path.read_bytes():
            room -= size
            folder.mkdir(exist_ok=True)
            path.replace(folder / path.name)
