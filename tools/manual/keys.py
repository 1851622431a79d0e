"""Every key of every table, with its type, its default and its meaning."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from msgspec import inspect

from compilegate.catalog.configs import ConfigRow
from compilegate.options.table import OPTIONS, Options
from compilegate.support.tables import field_types


class Key(NamedTuple):
    """``default`` is None where there is none to show."""

    name: str
    kind: inspect.Type
    default: Any
    meaning: str


def keys_of(row: Any) -> Iterator[Key]:
    for each in fields(row):
        default = None if each.default is MISSING else each.default
        yield Key(each.name, _bare(field_types(row)[each.name]), default, each.metadata["meaning"])
    for name, option in OPTIONS.items() if row is ConfigRow else ():
        if option.key:
            meaning = option.key_help or f"The same as `{option.flags[0]}`: {option.help}."
            yield Key(option.key, _bare(field_types(Options)[name]), None, meaning)


def _bare(kind: inspect.Type) -> inspect.Type:
    """TOML has no null."""
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind
