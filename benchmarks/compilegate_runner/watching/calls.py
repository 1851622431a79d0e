"""A recording's files, and which of its calls the caps keep. Imports only the standard library."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..drafts import draft_of

VERSION = 1
MOST_CALLS = 4  # that are kept of one subject
MOST_LOOKS = 16  # at the calls of one subject, in one test and one mode
CALL, TALLY, COPY = ".call.json", ".tally.json", ".call.pt"
REACHES_OUTSIDE = "it writes a file, starts a program or connects, which a check must not repeat"


@dataclass(frozen=True)
class Watch:
    """``names`` are packages, modules and functions. ``prefix`` starts every subject's name."""

    names: Sequence[str]
    prefix: str = ""
    gigabytes: float = 8.0  # for all calls, and a quarter of it for one


@dataclass(frozen=True)
class Call:
    """``setup`` is a digest of how the module is built and called, and ``shapes`` of its inputs.

    A call with a ``problem`` has no copy.
    """

    subject: str
    device: str
    setup: str
    shapes: str
    test: str
    in_float64: bool = False
    without_gradients: bool = False  # as its own compile ran it, and so as it is checked
    problem: str = ""
    module: str = ""  # the watched Python module that defines it
    paths: Sequence[str] = ()  # where its process imported from, beside the installed packages
    packages: Sequence[str] = ()  # the folders and files of what was watched
    version: int = VERSION

    @property
    def likeness(self) -> tuple[str, ...]:
        return self.subject, self.device, self.setup, self.shapes

    @property
    def stem(self) -> str:
        return digest_of((*self.likeness, self.test))


@dataclass(frozen=True)
class Tally:
    """What one process saw beside the calls that it kept. Classes are given by their full names."""

    distinct: Sequence[str]
    unseen: int  # the calls that came after the last look
    classes: Sequence[str]
    reached: Sequence[str]
    bases: Sequence[str]  # the short name of every module class that was loaded, whoever's it is
    packages: dict[str, str]  # the folder or file of each watched name, or "" if it is not found
    version: int = VERSION


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:20]


def within_the_caps(calls: Iterable[Call]) -> list[Call]:
    """The choice does not depend on the order in which they were made.

    Each setup gets a call before any gets a second. Those in float64 come last, since they are
    mostly a test's check of its own gradients.
    """
    distinct: dict[tuple[str, ...], Call] = {}
    for call in sorted(calls, key=lambda call: (bool(call.problem), call.likeness, call.test)):
        distinct.setdefault(call.likeness, call)
    shapes = Counter[tuple[object, ...]]()
    ranked: dict[tuple[str, str, bool], list[tuple[bool, int, str, Call]]] = {}
    for call in distinct.values():
        group = call.subject, call.device, bool(call.problem)
        shapes[group, call.setup] += 1
        rank = call.in_float64, shapes[group, call.setup], call.setup
        ranked.setdefault(group, []).append((*rank, call))
    return [call for group in sorted(ranked) for *_, call in sorted(ranked[group])[:MOST_CALLS]]


def write(path: Path, record: Call | Tally) -> None:
    with draft_of(path) as draft:
        draft.write_text(json.dumps(asdict(record)))


def files_of(folder: Path) -> list[Path]:
    """All that a recorder has written there, whole or not."""
    return [path for kind in (CALL, TALLY, COPY) for path in folder.glob(f"{'?' * 20}{kind}*")]
