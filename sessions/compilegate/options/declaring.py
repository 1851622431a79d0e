"""What a row of the options table says."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class Role(Flag):
    CHECKS = auto()  # it changes what is checked, so a session that overrides it is partial
    REPLAYED = auto()  # it belongs in a replay command
    MEASURES = auto()  # it can change a model's record, so it is part of the reuse key
    NARROWS = auto()  # it picks some of a shard's models

    COMPILING = CHECKS | REPLAYED | MEASURES
    EXPECTING = CHECKS | REPLAYED
    SELECTING = CHECKS | NARROWS
    LOCAL = 0


@dataclass(frozen=True)
class Option:
    """``constants`` are flags that each stand for one value, with their help.

    ``scope`` holds the words that the option can add to a baseline's scope, each with its test of
    the run's options and environment.
    """

    flags: tuple[str, ...]
    help: str
    role: Role
    key: str = ""
    key_help: str = ""
    metavar: str = ""
    parse: Callable[[str], Any] | None = None
    constants: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    scope: Mapping[str, Callable[[Any, Mapping[str, str]], object]] = field(default_factory=dict)
    free_text: bool = False
    session_only: bool = False


def option(default: _Value, flags: str, help: str, role: Role, **rest: Any) -> _Value:
    declared = Option(tuple(flags.split()), help, role, **rest)
    return field(default=default, metadata={"option": declared})
