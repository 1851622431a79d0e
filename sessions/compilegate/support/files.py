"""Reading text as people save it, and writing it so that a crash loses nothing."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
import re
import uuid
from pathlib import Path
from typing import Any

from .errors import UsageError

MEGABYTE = 1_000_000
_ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252")
_LEFT_BEHIND = re.compile(r"\..*|build|dist|__pycache__|.*\.egg-info")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is over the {limit / MEGABYTE:g} MB limit for such a file.")
    return data


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    """A file that people edit, in any of the encodings and line endings that editors save."""
    from charset_normalizer import from_bytes  # late: a pinned env, which may lack it, reads none

    logging.getLogger("charset_normalizer").setLevel(logging.WARNING)  # nox shows every level
    # With a sample of one character, the first encoding that fits wins: no language is guessed.
    text = from_bytes(
        read_bytes(path, limit),
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=list(_ENCODINGS),
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise UsageError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text).lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, limit: int = 64 * MEGABYTE) -> Any:
    try:
        return json.loads(read_bytes(path, limit))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Restore or remove it.") from None
    except MemoryError:
        raise UsageError(f"{path} does not fit into memory. Check that it is ours.") from None


def write_text(path: Path, text: str) -> None:
    write_together({path: text})


def write_json(path: Path, value: Any) -> None:
    write_text(path, as_json(value))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, default=str) + "\n"


def write_together(texts: dict[Path, str]) -> None:
    """Replace files atomically, and none of them until all the new contents are on disk."""
    texts = {path.resolve(): text for path, text in texts.items()}  # a link stays a link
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


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_name(name: str) -> str:
    """One harmless path component for any name. Different names give different components."""
    plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:100].lstrip(".-")
    return name if plain == name and name else f"{plain}-{digest(name)[:8]}"


def folder_digest(folder: Path) -> str:
    """Changes with any file in a source tree but hidden ones and what building it leaves behind."""
    contents = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _LEFT_BEHIND.fullmatch(name))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            contents.append((path.relative_to(folder), file_digest(path)))
    return digest(contents)


def file_digest(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> str:
    """Changes when a file too large to read each time is made again."""
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"


def any_case(path: Path) -> Path:
    """The existing file or folder of that name in any letter case; otherwise the path itself."""
    parent = path.parent
    found = (
        [p for p in parent.iterdir() if p.name.lower() == path.name.lower()]
        if parent.is_dir()
        else []
    )
    if len(found) > 1:
        raise UsageError(
            f"{' and '.join(sorted(map(shown, found)))} differ only in case. Keep one."
        )
    return found[0] if found else path


def shown(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)
