"""Parsing the command line, and turning errors into exit statuses."""

from __future__ import annotations

import gc
import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from ..options.flags import Parser, split_options
from ..support.commands import interruptible
from ..support.console import notice
from ..support.errors import CompilegateError, explain

_COMMANDS = (
    *("init", "doctor", "plan", "bench", "watch", "env", "lock", "prune"),
    *("check", "accept", "record", "coverage", "matrix", "report", "submit"),
    *("compare", "bisect", "triage", "history", "compat", "reference"),
)
_EXAMPLES = """\
examples:
  nox -s dynamo_eager_torchbench-2
  compilegate bench timm --backend aot_eager --only mobilenetv2_100
  compilegate check --actual results.csv --expected baseline.csv

exit status: 0 green or partial, 1 a regression, 2 unusable input, 130 interrupted"""


def main_parser() -> Parser:
    parser = Parser(prog="compilegate", description="Guard torch.compile.", epilog=_EXAMPLES)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = _module(name)
        text = module.__doc__ or ""
        examples = "".join(f"\n  compilegate {name} {example}" for example in module.EXAMPLES)
        command = commands.add_parser(
            name, help=text.partition("\n")[0], description=text, epilog=f"examples:{examples}"
        )
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{command}")


def _takes(command: str, parameter: str) -> bool:
    return command in _COMMANDS and parameter in inspect.signature(_module(command).run).parameters


def _run(words: list[str]) -> int:
    given: dict[str, object] = {}
    if "--" in words and _takes(words[0], "rest"):
        words, given["rest"] = words[: words.index("--")], words[words.index("--") + 1 :]
    parsed = main_parser().parse_args(words)
    command = vars(parsed).pop("command")
    arguments = vars(parsed)
    if _takes(command, "user"):
        given["user"], arguments = split_options(parsed)
    return int(_module(command).run(**arguments, **given))


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(100_000)  # large files make many objects, and none of them is garbage
    try:
        with interruptible():
            return _run(sys.argv[1:] if arguments is None else list(arguments))
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CompilegateError, OSError) as error:
        notice(f"error: {explain(error)}")
        return 2
    except MemoryError:
        notice("error: there is not enough memory. Pass fewer or smaller files at a time.")
        return 2
    except KeyboardInterrupt:
        notice("interrupted; finished rows are kept, and the results cannot pass")
        return 130
