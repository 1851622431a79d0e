"""TOML tables as people type them, read into typed records by msgspec."""

from __future__ import annotations

import datetime
import functools
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import MISSING, field, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from .errors import UsageError, require_version, unknown
from .files import MEGABYTE, read_text, shown

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Number = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
Table = Mapping[str, Any]
_Record = TypeVar("_Record")


def described(default: Any, meaning: str) -> Any:
    """A field of a row, with what the reference and the schema say of it."""
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"meaning": meaning})
    return field(default=default, metadata={"meaning": meaning})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, 4 * MEGABYTE))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{shown(path)} is not valid TOML: {error}. Correct that line.") from None


def keyed(table: object, where: str, keys: Collection[str]) -> dict[str, Any]:
    """Keys ignore case, spaces and ``-`` for ``_``. An unknown one is an error."""
    if not isinstance(table, Mapping):
        raise UsageError(f"{where} must be a table of keys and values, not {table!r}.")
    values = {}
    for spelling, value in table.items():
        name = spelling.strip().lower().replace("-", "_")
        if name not in keys:
            raise unknown("key", spelling, keys, where)
        if name in values:
            raise UsageError(f"{where}: {name} is given twice. Keep one.")
        values[name] = value
    return values


@functools.cache
def field_types(kind: Any) -> Mapping[str, inspect.Type]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.DataclassType)
    return {key.name: key.type for key in info.fields}


def read_row(kind: type[_Record], table: object, where: str) -> _Record:
    """A dataclass from a table. If it has a ``version``, that must be 1."""
    types = field_types(kind)  # type: ignore[arg-type]
    values = keyed(table, where, types)
    if "version" in values:  # first, since a later format may mean other things by its keys
        require_version(typed(values["version"], types["version"], "version", where), 1, where)
    for key in fields(kind):  # type: ignore[arg-type]
        if key.name not in values and key.default is key.default_factory is MISSING:
            raise UsageError(f"{where} has no {key.name}. Add one.")
    return kind(**{key: typed(value, types[key], key, where) for key, value in values.items()})


def typed(value: Any, wanted: inspect.Type, key: str, where: str) -> Any:
    value = value.strip() if isinstance(value, str) else value
    try:
        return _converted(value, wanted, key, where)
    except msgspec.ValidationError:
        raise UsageError(f"{where}: {key} is {value!r}, but must be {in_words(wanted)}.") from None


def _converted(value: Any, wanted: inspect.Type, key: str, where: str) -> Any:
    match wanted:
        case inspect.UnionType(types=(only, inspect.NoneType())):
            return _converted(value, only, key, where)
        case inspect.LiteralType(values=choices):
            word = msgspec.convert(value, str).strip().casefold()
            if word not in choices:
                raise unknown(key, value, [str(choice) for choice in choices if choice], where)
            return word
        case inspect.DataclassType(cls=kind):
            return read_row(kind, value, f"{where}, {key}")
        case inspect.VarTupleType(item_type=inspect.DataclassType(cls=kind)):
            rows = enumerate(msgspec.convert(value, list), start=1)
            return tuple(read_row(kind, row, f"{where}, {key} {number}") for number, row in rows)
        case inspect.VarTupleType(item_type=item):
            items = [value] if isinstance(value, str) else msgspec.convert(value, list)
            return tuple(_converted(member, item, key, where) for member in items)
        case inspect.DictType(value_type=item):
            table = msgspec.convert(value, dict)
            return {name.strip(): typed(table[name], item, name, where) for name in table}
        case inspect.StrType():
            return msgspec.convert(value, str).strip()
        case inspect.BoolType():
            return msgspec.convert(value, bool, strict=not isinstance(value, str))
        case inspect.IntType(ge=least):
            return msgspec.convert(value, Positive if least else Count, strict=False)
        case inspect.FloatType():
            return msgspec.convert(value, Number, strict=False)
        case inspect.DateType():
            return msgspec.convert(str(value)[:10], datetime.date)
    return value


def in_words(wanted: inspect.Type) -> str:
    match wanted:
        case inspect.UnionType(types=(only, *_)):
            return in_words(only)
        case inspect.IntType(ge=least):
            return f"a whole number, {least or 0} or more"
        case inspect.VarTupleType(item_type=inspect.DataclassType()):
            return "a list of tables"
    words: Mapping[type, str] = {
        inspect.VarTupleType: "a list of texts",
        inspect.DictType: "a table",
        inspect.BoolType: "true or false",
        inspect.FloatType: "a number, 0 or more",
        inspect.DateType: "a date, written as 2027-01-31",
    }
    return words.get(type(wanted), "text in quotes")


def variables(table: Table) -> dict[str, str]:
    return {
        name: str(int(value) if isinstance(value, bool) else value) for name, value in table.items()
    }
