"""Parsing the command line, and turning errors into exit statuses."""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Sequence

from ..catalog.flags import Parser, split_options
from ..support.commands import interruptible
from ..support.console import notice
from ..support.errors import CompilegateError, explain
from . import changing, gating, reference, reporting, running, starting, surveying

_EXAMPLES = """\
examples:
  nox -s dynamo_eager_torchbench-2
  compilegate bench timm --backend aot_eager --only mobilenetv2_100
  compilegate check --actual results.csv --expected baseline.csv

exit status: 0 green or partial, 1 a regression, 2 unusable input, 130 interrupted"""


def main_parser() -> Parser:
    parser = Parser(prog="compilegate", description="Guard torch.compile.", epilog=_EXAMPLES)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for group in (starting, running, gating, reporting, changing, surveying, reference):
        group.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(100_000)  # large files are rows by the million, and none of them is garbage
    parser = main_parser()
    try:
        with interruptible():
            words, rest = _split(sys.argv[1:] if arguments is None else list(arguments))
            parsed = parser.parse_args(words)
            handler = vars(parsed).pop("handler")
            del parsed.command
            if "user" not in inspect.signature(handler).parameters:
                return int(handler(**vars(parsed), **rest))
            user, others = split_options(parsed)
            return int(handler(user=user, **others, **rest))
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CompilegateError, OSError) as error:
        notice(f"error: {explain(error)}")
        return 2
    except KeyboardInterrupt:
        notice("interrupted; finished rows are kept, and the results cannot pass")
        return 130


def _split(words: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """For the commands that pass arguments on, set apart what follows ``--``."""
    if "--" not in words or words[0] not in ("compare", "bisect", "submit", "history", "compat"):
        return words, {}
    cut = words.index("--")
    return words[:cut], {"rest": words[cut + 1 :]}
