"""Models whose failures are excused for a while, each for a stated reason and scope."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path

from ..gate.scope import ANY, AXES, Scope
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import any_case, shown
from ..support.tables import described, read_row, read_toml
from .results import Results
from .scopes import read_scope


@dataclass(frozen=True)
class Excuse:
    model: str = described(MISSING, "The model's name.")
    suite: str = described(MISSING, "Its suite.")
    reason: str = described(MISSING, "Why it is excused, and where it is being fixed.")
    expires: datetime.date = described(MISSING, "The last day on which it is excused.")
    device: str = described(ANY, "Only on this device.")
    backend: str = described(ANY, "Only with this backend.")
    mode: str = described(ANY, "Only in this mode.")
    dtype: str = described(ANY, "Only in this dtype.")
    options: str = described(ANY, "Only with these options, spelt as in a baseline row.")


@dataclass(frozen=True)
class _File:
    version: int = 1
    quarantine: tuple[Excuse, ...] = ()


def read_quarantine(layers: Iterable[Path]) -> Iterator[tuple[str, Excuse, Scope]]:
    """Each entry, with where it stands."""
    for path in (any_case(layer / "quarantine.toml") for layer in layers):
        entries = read_row(_File, read_toml(path), shown(path)).quarantine if path.exists() else ()
        for number, excuse in enumerate(entries, start=1):
            where = f"{shown(path)}, quarantine {number}"
            for key in ("model", "suite", "reason"):
                if not getattr(excuse, key):
                    raise UsageError(f"{where} has no {key}. Add one.")
            yield where, excuse, read_scope((getattr(excuse, axis) for axis in AXES), where)


def quarantined(layers: Sequence[Path], runs: Iterable[Results]) -> dict[str, str]:
    """The reason for each model of these runs that is excused today."""
    excused = {}
    for run in runs:
        planned = {name.lower(): name for name in run.records}
        for _, excuse, scope in read_quarantine(layers):
            name = planned.get(excuse.model.lower())
            if not (name and excuse.suite.lower() == run.suite.lower() and scope.covers(run.scope)):
                continue
            if datetime.date.today() > excuse.expires:
                notice(f"the quarantine of {name} expired on {excuse.expires}; renew or drop it")
            else:
                excused[name] = f"{excuse.reason} (until {excuse.expires})"
    return excused
