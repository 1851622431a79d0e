"""A command-line parser that raises instead of exiting, and suggests the nearest word."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from .errors import UsageError, unknown


class Parser(argparse.ArgumentParser):
    refused: Mapping[str, str] = MappingProxyType({})  # flags left out on purpose, and why

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(*args, **{"allow_abbrev": False, "formatter_class": layout, **kwargs})

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest.replace("_", " "), value, map(str, action.choices))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = super().parse_known_args(args, namespace)
        flag = next((word.partition("=")[0] for word in rest if word.startswith("-")), "")
        if flag in self.refused:
            raise UsageError(f"{flag} is left out on purpose: {self.refused[flag]}.")
        if flag:
            raise unknown("option", flag, self._option_string_actions)
        return parsed, rest


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} or more")
        return int(text)

    return whole_number
