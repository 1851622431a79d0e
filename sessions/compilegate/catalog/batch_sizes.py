"""The file that ``--batch-size-file`` names."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from ..support.errors import UsageError, nearest, unknown
from ..support.files import read_text

_ROW = re.compile(r'\s*"?(.+?)"?\s*[,;\t]\s*"?([1-9]\d*)(?:\.0+)?"?[\s,;]*')


def read_batch_sizes(path: Path, models: Collection[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each model's size, and a message for each row that names no model."""
    spellings = {name.casefold(): name for name in models}
    sizes: dict[str, int] = {}
    unmatched = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        where = f"{path}, line {number}"
        if not line.strip(" ,;\t") or line.lstrip().startswith("#"):
            continue
        if row := _ROW.fullmatch(line):
            name = row[1] if row[1] in models else spellings.get(row[1].casefold(), row[1])
            if sizes.setdefault(name, int(row[2])) != int(row[2]):
                raise UsageError(f"{where}: {name} has two sizes. Keep one.")
            if name not in models:
                unmatched.append(str(unknown("model", name, models, where)))
        elif sizes or not _is_heading(line, models):
            raise UsageError(f"{where}: write name,size, with a whole size.")
    if not sizes:
        raise UsageError(f"{path} has no batch sizes. Write one name,size on each line.")
    return sizes, tuple(unmatched)


def _is_heading(line: str, models: Collection[str]) -> bool:
    first = re.split(r"[\s,;:=]+", line.strip().replace('"', ""))[0]
    has_size = re.fullmatch(r'\S+[\s,;]+"?[-\d]\S*\s*', line)
    return not (has_size or nearest(first, models, 0.8))
