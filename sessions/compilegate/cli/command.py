"""Declaring a subcommand."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any


def command(
    commands: Any, name: str, handler: Callable[..., int], *examples: str
) -> argparse.ArgumentParser:
    """The handler's docstring is the help, and its parameters are the arguments' names.

    One named ``user`` gets the options of a run.
    """
    text = "\n".join(line.strip() for line in (handler.__doc__ or "").splitlines())
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=text.partition("\n")[0],
        description=text,
        epilog="examples:" + "".join(f"\n  compilegate {name} {each}" for each in examples),
    )
    parser.set_defaults(handler=handler)
    return parser
