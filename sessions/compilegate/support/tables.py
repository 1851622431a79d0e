"""TOML tables, read key by key into typed values."""

from __future__ import annotations

import datetime
import math
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from .errors import UsageError, require_version, unknown
from .files import MEGABYTE, read_text, shown


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, 4 * MEGABYTE))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{shown(path)} is not valid TOML: {error}. Correct that line.") from None


class Row:
    """One table. Keys ignore case, spaces and ``-`` for ``_``; an unknown one is an error."""

    def __init__(self, values: object, where: str, keys: Collection[str]) -> None:
        self.where = where
        if not isinstance(values, Mapping):
            raise UsageError(f"{where} must be a table of keys and values, not {values!r}.")
        self._values: dict[str, Any] = {}
        for spelling, value in values.items():
            key = spelling.strip().lower().replace("-", "_")
            if key not in keys:
                raise unknown("key", spelling, keys, where)
            if key in self._values:
                raise UsageError(f"{where}: {key} is given twice. Keep one.")
            self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def over(self, defaults: Row) -> Row:
        merged = {**defaults._values, **self._values}
        return Row(merged, self.where, merged)

    def check_version(self, supported: int) -> None:
        require_version(self.integer("version") or 1, supported, self.where)

    def raw(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def text(self, key: str, default: str = "") -> str:
        value = self._values.get(key, default)
        return value.strip() if isinstance(value, str) else self._reject(key, "text in quotes")

    def choice(self, key: str, choices: Collection[str], default: str = "") -> str:
        return self._chosen(key, self.text(key), choices) if key in self else default

    def choices(self, key: str, choices: Collection[str]) -> tuple[str, ...]:
        return tuple(self._chosen(key, each, choices) for each in self.texts(key))

    def flag(self, key: str, default: bool = False) -> bool:
        word = str(self._values.get(key, default)).strip().lower()
        return word == "true" if word in ("true", "false") else self._reject(key, "true or false")

    def number(self, key: str) -> float | None:
        if key not in self:
            return None
        try:
            value = float(str(self._values[key]))
        except ValueError:
            value = math.nan
        return value if 0 <= value < math.inf else self._reject(key, "a number, 0 or more")

    def integer(self, key: str, least: int = 1) -> int | None:
        value = self.number(key)
        if value is not None and (not value.is_integer() or value < least):
            self._reject(key, f"a whole number, {least} or more")
        return None if value is None else int(value)

    def date(self, key: str) -> datetime.date:
        try:
            return datetime.date.fromisoformat(str(self._values.get(key)).strip()[:10])
        except ValueError:
            self._reject(key, "a date, written as 2027-01-31")

    def texts(self, key: str) -> tuple[str, ...]:
        value = self._values.get(key, [])
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
            self._reject(key, "a list of texts")
        return tuple(each.strip() for each in values)

    def mapping(self, key: str) -> dict[str, Any]:
        value = self._values.get(key, {})
        if not isinstance(value, Mapping):
            self._reject(key, "a table")
        return {name.strip(): each for name, each in value.items()}

    def variables(self, key: str) -> dict[str, str]:
        values = self.mapping(key).items()
        return {name: str(int(each) if isinstance(each, bool) else each) for name, each in values}

    def rows(self, key: str, keys: Collection[str]) -> Iterator[Row]:
        values = self._values.get(key, [])
        if not isinstance(values, list):
            self._reject(key, "a list of tables")
        for number, each in enumerate(values, start=1):
            yield Row(each, f"{self.where}, {key} {number}", keys)

    def _chosen(self, key: str, word: str, choices: Collection[str]) -> str:
        for each in choices:
            if each.casefold() == word.casefold():
                return each
        raise unknown(key, word, choices, self.where)

    def _reject(self, key: str, wanted: str) -> NoReturn:
        found = repr(self._values[key]) if key in self else "missing"
        raise UsageError(f"{self.where}: {key} is {found}, but must be {wanted}.")
