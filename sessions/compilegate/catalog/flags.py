"""The command-line flags of a run, made from the options table."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import inspect

from ..options.declaring import Role
from ..options.table import OPTIONS, Options
from ..support import arguments
from ..support.tables import field_types
from ..upstream.refused import REFUSED_FLAGS


class Parser(arguments.Parser):
    refused = REFUSED_FLAGS


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = ()) -> None:
    """The named options; by default, all that make sense outside a session."""
    groups = [
        parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
        for title in ("what is checked", "how it runs")
    ]
    for name in names or (name for name in OPTIONS if not OPTIONS[name].session_only):
        option = OPTIONS[name]
        group: Any = groups[Role.CHECKS not in option.role]
        group = group.add_mutually_exclusive_group() if option.constants else group
        for flag, (value, meaning) in option.constants.items():
            group.add_argument(flag, dest=name, action="store_const", const=value, help=meaning)
        if option.flags:
            how = _how(field_types(Options)[name])
            how.update({"type": option.parse} if option.parse else {})
            how.update({"metavar": option.metavar} if option.metavar else {})
            group.add_argument(*option.flags, dest=name, help=option.help, **how)


def _how(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.UnionType(types=(inspect.BoolType(), _)):
            return {"action": argparse.BooleanOptionalAction}
        case inspect.UnionType(types=(only, _)):
            return _how(only)
        case inspect.BoolType():
            return {"action": "store_true"}
        case inspect.IntType(ge=least):
            return {"type": arguments.at_least(least or 0), "metavar": "N"}
        case inspect.LiteralType(values=choices):
            return {"choices": [choice for choice in choices if choice]}
        case inspect.VarTupleType():
            return {"action": "append"}
    return {}


def split_options(parsed: argparse.Namespace) -> tuple[Options, dict[str, Any]]:
    """The run's options among a command's arguments, and the other arguments."""
    values = vars(parsed)
    chosen: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if name in OPTIONS
    }
    return Options(**chosen), {name: values[name] for name in values if name not in OPTIONS}


@functools.cache
def _session_parser() -> Parser:
    parser = Parser(prog="nox -s <session> --")
    add_flags(parser, OPTIONS)
    return parser


def parse_flags(flags: Sequence[str]) -> Options:
    return split_options(_session_parser().parse_args(flags))[0] if flags else Options()
