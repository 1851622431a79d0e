"""The file of performance targets, which belong to the hardware that they were measured on."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..gate.worse import Target, default_margin
from ..support.cache import locked
from ..support.files import any_case, digest, file_name, write_text
from ..support.sheets import Sheet, as_csv, check_title, title

VERSION = 1
_COLUMNS = ("hardware", "run", "name", "metric", "target", "margin")


class Key(NamedTuple):
    hardware: str
    run: str
    name: str
    metric: str


def targets_path(layer: Path, pin_set: str) -> Path:
    return any_case(any_case(layer / file_name(pin_set)) / "targets.csv")


def read_targets(path: Path) -> dict[Key, Target]:
    if not path.exists():
        return {}
    sheet, targets = Sheet(path, _COLUMNS), {}
    check_title(sheet, "targets", VERSION)
    for line, (*names, target, margin) in sheet.rows(_COLUMNS):
        key = Key(*(name or "" for name in names))
        value, allowed = sheet.number(line, "target", target), sheet.number(line, "margin", margin)
        if key in targets or not (value and value > 0 and allowed is not None and 0 <= allowed < 1):
            raise sheet.error(
                line, "give each key once, with a target above 0 and a margin below 1"
            )
        targets[key] = Target(value, allowed)
    return targets


def update_targets(path: Path, values: Mapping[Key, float]) -> None:
    with locked(f"targets-{digest(path.resolve())}", "another accept"):
        targets = read_targets(path)
        for key, value in values.items():
            margin = targets[key].margin if key in targets else default_margin(key.metric)
            targets[key] = Target(value, margin)
        rows = [
            [*key, f"{target.value:.12g}", f"{target.margin:g}"]
            for key, target in sorted(targets.items())
        ]
        write_text(path, title("targets", VERSION) + as_csv([_COLUMNS, *rows]))
