"""Reading text as people save it, and writing it so that a crash loses nothing."""

from __future__ import annotations

import codecs
import fcntl
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from .console import notice
from .errors import UsageError

MEGABYTE = 1_000_000


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is over the {limit / MEGABYTE:g} MB limit for such a file.")
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{path} is not a text file. Save it as UTF-8.")


def _encodings(data: bytes) -> tuple[str, ...]:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ("utf-32",)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if b"\0" in data[:2]:
        return ("utf-16-be",) if data[0] == 0 else ("utf-16-le",)
    return ("utf-8", "cp1252")


def read_json(path: Path, limit: int = 256 * MEGABYTE) -> Any:
    try:
        return json.loads(read_text(path, limit))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Restore or remove it.") from None


def write_text(path: Path, text: str) -> None:
    write_together({path: text})


def write_json(path: Path, value: Any) -> None:
    write_text(path, as_json(value))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, default=str) + "\n"


def write_together(texts: dict[Path, str]) -> None:
    """Replace files atomically, and none of them until all the new contents are on disk."""
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in texts}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.write(texts[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def cache_directory(*parts: str) -> Path:
    root = os.environ.get("COMPILEGATE_CACHE") or platformdirs.user_cache_dir("compilegate")
    path = Path(root, *parts).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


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


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_name(name: str) -> str:
    """One harmless path component for any name. Different names give different components."""
    plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:100].lstrip(".-")
    return name if plain == name and name else f"{plain}-{digest(name)[:8]}"


def shown(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)
