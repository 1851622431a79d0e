"""Reading one of our versioned JSON files into its typed record."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from .errors import UsageError, require_version
from .files import read_json, shown

_Record = TypeVar("_Record")


def read_record(path: Path, kind: type[_Record], version: int, remedy: str) -> _Record:
    document = read_json(path)
    try:
        require_version(document["version"], version, shown(path))
        return msgspec.convert(document, kind)
    except (KeyError, TypeError, msgspec.ValidationError):
        raise UsageError(f"{shown(path)} is damaged. {remedy}") from None
