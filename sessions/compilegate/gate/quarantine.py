"""Models whose failures are excused for a while, each for a stated reason and scope."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from pathlib import Path

from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import shown
from ..support.tables import Row, read_toml
from .scope import ANY, Scope

_KEYS = ("model", "suite", "reason", "expires", *Scope._fields)


def quarantined(
    layers: Iterable[Path], suite: str, scope: Scope, today: datetime.date
) -> dict[str, str]:
    """The reason for each model that is excused in this scope today."""
    excused = {}
    for path in (layer / "quarantine.toml" for layer in layers):
        table = Row(
            read_toml(path) if path.exists() else {}, shown(path), ("version", "quarantine")
        )
        table.check_version(1)
        for row in table.rows("quarantine", _KEYS):
            for key in ("model", "suite", "reason"):
                if not row.text(key):
                    raise UsageError(f"{row.where} has no {key}. Add one.")
            expires = row.date("expires")
            within = Scope(*(row.text(key, ANY).lower() for key in Scope._fields))
            if row.text("suite").lower() != suite.lower() or not within.covers(scope):
                continue
            if today > expires:
                notice(
                    f"the quarantine of {row.text('model')} expired on {expires}; renew or drop it"
                )
            else:
                excused[row.text("model")] = f"{row.text('reason')} (until {expires})"
    return excused
