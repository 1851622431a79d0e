"""The folders of recorded calls. They may hold private data, so none is kept among results."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from compilegate_runner.watching.calls import Watch, files_of

from .errors import UsageError
from .files import file_name, write_text

_LIMIT = "COMPILEGATE_RECORDING_GB"


def watch_of(texts: Iterable[str], prefix: str = "") -> Watch:
    """Any of the texts may hold several names, with commas."""
    names = tuple(dict.fromkeys(_names(texts)))
    text = os.environ.get(_LIMIT, "").strip()
    if text and not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{_LIMIT} is {text[:40]!r}. Set it to a number of gigabytes, such as 8.")
    return Watch(names, prefix, float(text or Watch.gigabytes))


def _names(texts: Iterable[str]) -> Iterator[str]:
    for word in filter(None, (word.strip() for text in texts for word in text.split(","))):
        name = word.replace(":", ".")
        if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
            raise UsageError(
                f"{word[:80]!r} is no package, module or function to watch. "
                "Name one as it is imported, such as mylib or mylib.losses."
            )
        yield name


def recording_folder(root: Path, name: str) -> Path:
    return root / ".compilegate" / "recorded" / file_name(name)


def start_afresh(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if not (ignore := folder.parents[1] / ".gitignore").exists():
        write_text(ignore, "*\n")
    for path in files_of(folder):
        path.unlink(missing_ok=True)
