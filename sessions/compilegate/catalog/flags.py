"""The flags of a run: upstream's, and ours. Configs, sessions and ``bench`` all speak these."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ..support.errors import UsageError, unknown
from .suites import DTYPES, MODES

_NARROWING = ("only", "filter", "exclude", "exclude_exact", "fast", "run")
# Flags that say where results go or which models run, and so have no place in a replay command.
_NOT_REPLAYED = (
    *_NARROWING,
    *("total_partitions", "partition_id", "no_checkout", "output", "output_directory"),
    *("accept", "accept_failures", "strict", "jobs", "cache"),
)

_REFUSED = {
    "--cosine": "a cosine ignores scale",
    "--skip-accuracy-check": "a mismatch is never a pass; quarantine the model instead",
    "--skip-fp64-check": "fp64 already runs only when it is needed",
    "--retain-output": "an output file holds one run only",
    "--tolerance": "set `tolerance` for a model in its suite",
    "--baseline": "use `compilegate report --base`",
}


class Parser(argparse.ArgumentParser):
    """Raises instead of exiting, and suggests the nearest flag or choice."""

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
        flag = next((each.partition("=")[0] for each in rest if each.startswith("-")), "")
        if flag in _REFUSED:
            raise UsageError(f"{flag} is left out on purpose: {_REFUSED[flag]}.")
        if flag:
            raise unknown("option", flag, self._option_string_actions)
        return parsed, rest


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} or more")
        return int(text)

    return whole_number


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
    return text


def _device(text: str) -> str:
    if not (text.isidentifier() and text.isascii()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no device type, such as cpu or cuda (CUDA_VISIBLE_DEVICES picks a GPU)"
        )
    return text.lower()


def _constants(group: Any, dest: str, flags: Mapping[str, tuple[str, str]]) -> Any:
    exclusive = group.add_mutually_exclusive_group()
    for flag, (value, meaning) in flags.items():
        exclusive.add_argument(flag, dest=dest, action="store_const", const=value, help=meaning)
    return exclusive


def _switches(group: Any, flags: Mapping[str, str]) -> None:
    for flag, meaning in flags.items():
        group.add_argument(flag, action="store_true", help=meaning)


def _add_compiler_flags(group: Any) -> None:
    add, count = group.add_argument, {"type": at_least(1), "metavar": "N"}
    tasks = {
        "--accuracy": ("accuracy", "compare with eager (default)"),
        "--performance": ("performance", "compare, then time"),
        "--compile-cost": ("compile_cost", "count the instructions that compiling takes"),
        "--bisection": ("bisection", "run torch's compiler bisector, as `triage` does"),
        "--sensitivity": ("sensitivity", "plant faults, as `nox -s sensitivity` does"),
    }
    _constants(group, "task", tasks)
    _constants(group, "mode", {f"--{each}": (each, f"run {each}") for each in MODES})
    _constants(group, "dtype", {f"--{each}": (each, f"compute in {each}") for each in DTYPES})
    backends = {
        "--inductor": ("inductor", "compile with Inductor (default)"),
        "--export": ("export", "run a strict torch.export"),
        "--export-aot-inductor": ("aot_inductor", "export, package with AOTInductor, and load"),
    }
    _constants(group, "backend", backends).add_argument(
        "--backend", metavar="B", help="a registered name, module:callable or file.py:callable"
    )
    add("-d", "--device", "--devices", type=_device, help="cpu, cuda, xpu or any other device type")
    add("--backend-option", action="append", metavar="K=V", help="one of torch.compile's options")
    add("--amp-dtype", choices=("float16", "bfloat16"), help="instead of the device's default")
    add("--inductor-compile-mode", dest="compile_mode", metavar="M", help="torch.compile's mode")
    add("-c", "--inductor-config", action="append", metavar="K=V", help="an Inductor option")
    add(
        "--isa", choices=("avx2", "avx512"), help="restrict the CPU's instruction set, and check it"
    )
    add(
        "--translation-validation",
        action=argparse.BooleanOptionalAction,
        help="check shape guards with z3 (default: for dynamic accuracy runs)",
    )
    switches = {
        "--dynamic-shapes": "make all dimensions dynamic, and run a second batch size",
        "--dynamic-batch-only": "the same, for the batch dimension alone",
        "--freezing": "let Inductor fold weights into constants, in inference",
        "--disable-cudagraphs": "do not record CUDA graphs",
        "--nopython": "make a graph break an error",
        "--deterministic": "use deterministic kernels, also when timing",
        "--batch-invariant": "require the same bits for a sample at smaller batch sizes",
        "--pretrained": "download and use real weights",
    }
    _switches(group, switches)
    add("--batch-size", **count, help="for every model that allows it")
    add("--batch-size-file", metavar="FILE", help="lines of name,size; overrides --batch-size")
    add("--iterations", **count, help="steps of an accuracy run (2; 3 with CUDA graphs)")
    add("-n", "--repeat", **count, help="pairs of timing samples (30)")
    add("--iterations-per-run", **count, help="steps of a timing sample (1)")
    add("-t", "--threads", **count, help="threads of a worker (accuracy 2, timing all)")
    add("--timeout", type=at_least(1), metavar="SECONDS", help="for each model (2000)")


def _add_selection_flags(group: Any) -> None:
    add, pattern = group.add_argument, {"action": "append", "type": _pattern, "metavar": "REGEX"}
    add("--only", action="append", metavar="MODEL", help="a name or file.py:factory; may repeat")
    add("-k", "--filter", **pattern, help="keep the models that match")
    add("-x", "--exclude", **pattern, help="drop the models that match")
    add("--exclude-exact", action="append", metavar="MODEL", help="drop one model")
    add("--total-partitions", type=at_least(1), metavar="N", help="split the suite into N shards")
    add("--partition-id", type=at_least(0), metavar="I", help="run shard I, counted from 0")
    switches = {
        "--no-skip": "also run the models that the suite skips",
        "--fast": "drop the models that take over 20 s",
        "--no-checkout": "leave TorchBench's own models out; the verdict is then partial",
    }
    _switches(group, switches)


def add_environment_flags(group: Any) -> None:
    group.add_argument("--pins", metavar="DIR", help="pin files to lay over the defaults")
    add_strict_flag(group)


def add_strict_flag(group: Any) -> None:
    group.add_argument(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="never adapt, and fail on a stale lock or baseline (default when CI is set)",
    )


def _add_execution_flags(group: Any) -> None:
    add = group.add_argument
    add_environment_flags(group)
    add("--python", metavar="PATH", help="use this interpreter's torch as it is")
    add("-j", "--jobs", type=at_least(1), metavar="N", help="models at a time (default: the cores)")
    add(
        "--cache",
        action=argparse.BooleanOptionalAction,
        help="reuse passing results when nothing has changed (default unless strict)",
    )
    switches = {
        "--fresh-process": "start an interpreter for each model instead of forking",
        "--ci": "ignore TORCHINDUCTOR_CACHE_DIR: compile caches start empty",
        "--cold-start-latency": "the same",
        "--warm-start-latency": "run twice with one compile cache, and keep the second run",
    }
    _switches(group, switches)


def _add_output_flags(group: Any) -> None:
    add = group.add_argument
    add("--output", metavar="CSV", help="the results file, which is replaced (bench only)")
    add("--output-directory", metavar="DIR", help="a session writes to DIR/<session>")
    add("--tag", metavar="TEXT", help="add a tag column")
    add("--baselines", metavar="DIR", help="baselines to lay over the project's")
    switches = {
        "--explain": "also write each graph break to <output>_graph_breaks.csv",
        "--accept": "merge the results into the baselines",
        "--accept-failures": "the same, new failures included",
    }
    _switches(group, switches)
    printing = ("--timing", "--print-compilation-time", "--print-memory", "--progress")
    add(
        *printing,
        dest="printing",
        action="store_true",
        help="add compile time and memory to progress",
    )


def add_run_flags(parser: argparse.ArgumentParser, *, session: bool) -> None:
    """Only the flags that are given end up in the namespace, so that they can be layered."""
    groups = {
        "what to compile and how": _add_compiler_flags,
        "which models": _add_selection_flags,
        "where to run": _add_execution_flags,
        "results": _add_output_flags,
    }
    for title, add in groups.items():
        add(parser.add_argument_group(title, argument_default=argparse.SUPPRESS))
    if session:
        group = parser.add_argument_group("sessions only", argument_default=argparse.SUPPRESS)
        group.add_argument(
            "--run", action="append", metavar="NAME", help="only this run of the session"
        )
        group.add_argument("--targets", metavar="CSV", help="one of upstream's target files")
        group.add_argument("--dashboard-tag", metavar="TAG", help="instead of DASHBOARD_TAG")
        group.add_argument("--checkout", metavar="DIR", help="a PyTorch checkout, for test configs")


def _parser() -> Parser:
    parser = Parser(prog="nox -s <session> --")
    add_run_flags(parser, session=True)
    return parser


def parse_flags(flags: Sequence[str]) -> dict[str, Any]:
    return vars(_parser().parse_args(flags))


def spell(given: Mapping[str, Any]) -> Iterator[str]:
    """The inverse of ``parse_flags``."""
    actions = _parser()._actions
    for dest, value in given.items():
        mine = [each for each in actions if each.dest == dest]
        constant = next((each for each in mine if each.nargs == 0 and each.const == value), None)
        flags = [each for each in (constant or mine[-1]).option_strings if each.startswith("--")]
        if constant or isinstance(value, bool):
            yield flags[0 if value else -1]
        else:
            for each in map(str, value if isinstance(value, list) else [value]):
                yield from [f"{flags[0]}={each}"] if each.startswith("-") else [flags[0], each]


def is_narrowed(given: Mapping[str, Any]) -> bool:
    return not given.keys().isdisjoint(_NARROWING)


def replayable(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in _NOT_REPLAYED}
