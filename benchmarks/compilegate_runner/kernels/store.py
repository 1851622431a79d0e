"""A folder of built kernels, shared by every run. Imports only the standard library."""

from __future__ import annotations

import hashlib
import os
import time
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

VERSION = 1  # part of every key, so that entries of another format are never found
_ABANDONED_SECONDS = 3600
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def key_of(*parts: str | bytes) -> str:
    digests = (hashlib.sha256(p if isinstance(p, bytes) else p.encode()).digest() for p in parts)
    return hashlib.sha256(b"".join([str(VERSION).encode(), *digests])).hexdigest()


@dataclass(frozen=True)
class Store:
    """An entry is a zip file, for its checksums, and gets its name only once it is whole."""

    folder: Path

    def get(self, key: str) -> dict[str, bytes] | None:
        """None for an entry that is missing or damaged."""
        path = self.folder / f"{key}.zip"
        with suppress(*_DAMAGE), zipfile.ZipFile(path) as entry:
            if entry.comment == _seal(key, entry.namelist()):
                files = {name: entry.read(name) for name in entry.namelist()}
                with suppress(OSError):
                    path.touch()
                return files
        return None

    def put(self, key: str, files: Mapping[str, bytes]) -> None:
        """A store that is full or read-only costs time, and no more."""
        draft = self.folder / f"compilegate-{uuid.uuid4().hex}.part"
        with suppress(OSError):
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entry:
                entry.comment = _seal(key, list(files))
                for name, data in files.items():
                    entry.writestr(name, data)
            draft.replace(self.folder / f"{key}.zip")

    def evict(self, most_bytes: float, unused_seconds: float = float("inf")) -> int:
        """Remove the entries that were used longest ago, and give their number."""
        found = []
        for path in (*self.folder.glob("*.zip"), *self.folder.glob("compilegate-*.part")):
            with suppress(FileNotFoundError):
                found.append((path.stat(), path))
        total, removed, now = 0, 0, time.time()
        for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime):
            age = now - status.st_mtime
            if path.suffix == ".part":
                stale = age >= _ABANDONED_SECONDS
            elif total + status.st_size > most_bytes or age >= unused_seconds:
                stale = _is_sealed(path)  # others may keep files in this folder too
            else:
                stale, total = False, total + status.st_size
            if stale:
                with suppress(OSError):
                    path.unlink()
                    removed += 1
        return removed


def _is_sealed(path: Path) -> bool:
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as entry:
        return entry.comment == _seal(path.stem, entry.namelist())
    return False


def _seal(key: str, names: list[str]) -> bytes:
    return key_of(key, *names).encode()


@dataclass(frozen=True)
class Tally:
    """How many of one model's kernels were kept or built, by any of its threads and processes."""

    folder: Path

    def add(self, key: str, *, kept: bool) -> None:
        if kept and (self.folder / f"{key}.built").exists():
            return
        os.makedirs(self.folder, exist_ok=True)
        (self.folder / f"{key}.{'kept' if kept else 'built'}").touch()

    def counts(self) -> dict[str, int]:
        return {
            f"kernels_{how}": len(list(self.folder.glob(f"*.{how}"))) for how in ("kept", "built")
        }
