"""The command-line flags of a run, made from the options table."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

from msgspec import inspect

from ..support.errors import UsageError, unknown
from ..support.tables import field_types
from .table import OPTIONS, Options, Role

# Upstream's flags that are left out, each with its reason or its replacement.
_REASONS = {
    "--cosine": "a cosine ignores scale",
    "--skip-accuracy-check": "a mismatch is never a pass; quarantine the model instead",
    "--skip-fp64-check": "fp64 already runs only when it is needed",
    "--retain-output": "an output file holds one run only",
    "--disable-output": "the gate needs the results; --output-directory chooses their place",
    "--tolerance --xla-tolerance": "set `tolerance` for a model in its suite",
    "--baseline": "use `compilegate report --base`",
    "--diff-branch": "use `compilegate compare`",
    "--minify": "use `compilegate triage`",
    "--suppress-errors": "an error of the compiler's would pass as eager",
    "--randomize-input": "the second step always has other values, and --probes values tries more",
    "--use-eval-mode": "training runs in train mode, with dropout at zero",
    "--collect-outputs": "outputs and gradients are always compared",
    "--device-index": "set CUDA_VISIBLE_DEVICES",
    "--multiprocess --ddp --fsdp --optimize-ddp-mode --distributed-master-port": (
        "a model runs on one device; `nox -s inductor_distributed` checks DDP"
    ),
    "--specialize-int": "set `dynamo_config = { specialize_int = true }` for a model",
    "--propagate-real-tensors --unbacked-batch-only --compare-backed-unbacked": (
        "a factory can mark its own inputs and set torch's options; see also --dynamic-batch-only"
    ),
    "--enable-activation-checkpointing --quantization --part": (
        "build that form of the model in a factory, and pass --only file.py:factory"
    ),
    "--disable-split-reductions": "pass -c split_reductions=False",
    "--disable-persistent-reductions": "pass -c triton.persistent_reductions=False",
    "--disable-divisible-by-16": "pass -c triton.divisible_by_16=False",
    "--inductor-settings --optimus": "pass Inductor's options with -c KEY=VALUE",
    "--caching-precompile --aot-precompile": "--warm-start-latency checks the compile cache",
    "--save-model-outputs-to --compare-model-outputs-with": (
        "each run compares with eager itself; `compilegate compare` sets two pin sets side by side"
    ),
    "--nvfuser --prims-nvfuser --nnc --speedup-dynamo-ts --speedup-fx2trt --speedup-fx2trt-fp16 "
    "--torchscript-jit-trace --export-nativert --xla --trace-on-xla": (
        "name another compiler with --backend, as a registered name or module:callable"
    ),
    "--nothing --overhead --coverage": "pass --backend eager; the results count the captured ops",
    "--print-graph-breaks --log-graph-breaks": "pass --explain",
    "--stats --generate-aot-autograd-stats --dump-raw-metrics --print-dataframe-summary "
    "--_print-latency-ms": "the JSON file beside the CSV has the counters and every sample",
    "--recompile-profiler --recompile_profiler": "each recompile is shown with its failed guard",
    "--print-fx --print-aten-ops --log-operator-inputs --log-conv-args --verbose -v": (
        "set TORCH_LOGS, whose output goes to each model's log"
    ),
    "--quiet -q": "a model's output already goes to its log",
    "--profile-details --export-perfdoctor --profile_dynamo_cache_lookup "
    "--profile-dynamo-cache-lookup --snapshot-memory --snapshot_memory": (
        "pass --export-profiler-trace; a timed run always measures peak memory"
    ),
    "--find-batch-sizes --per_process_memory_fraction": (
        "batch sizes are data: set them in the suite, or with --batch-size-file"
    ),
}
REFUSED_FLAGS = MappingProxyType(
    {flag: reason for flags, reason in _REASONS.items() for flag in flags.split()}
)


class Parser(argparse.ArgumentParser):
    """It raises instead of exiting, and suggests the nearest word."""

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
        if flag in REFUSED_FLAGS:
            raise UsageError(f"{flag} is left out on purpose: {REFUSED_FLAGS[flag]}.")
        if flag:
            raise unknown("option", flag, self._option_string_actions)
        return parsed, rest


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} or more")
        return int(text)

    return whole_number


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
            return {"type": at_least(least or 0), "metavar": "N"}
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
