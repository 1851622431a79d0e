"""Replacing a file so that no reader, and no crash, meets half of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_name(f"{path.name}.part")
    yield draft
    draft.replace(path)
