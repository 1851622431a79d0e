"""The options of a run. Flags, config keys, replay, scope and reuse all come from this table."""

from __future__ import annotations

import ast
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from types import MappingProxyType
from typing import Any, Literal, TypeVar, get_args

from compilegate_runner.protocol import PROBES

from ..support.errors import UsageError
from ..support.tables import Count, Positive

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
    the run's options and environment. A word that ends in ``=`` takes what its test gives.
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


Mode = Literal["inference", "training"]
Dtype = Literal["float32", "float16", "bfloat16", "amp"]
MODES: tuple[Mode, ...] = get_args(Mode)
DTYPES: tuple[Dtype, ...] = get_args(Dtype)

BACKENDS = ("eager", "aot_eager", "inductor", "aot_inductor", "export")

_COMPILING, _EXPECTING, _SELECTING = Role.COMPILING, Role.EXPECTING, Role.SELECTING
_REPLAYED, _LOCAL = Role.REPLAYED, Role.LOCAL
_TASKS = {
    "--accuracy": ("accuracy", "compare with eager (default)"),
    "--performance": ("performance", "compare, then time"),
    "--compile-cost": ("compile_cost", "count the instructions that compiling takes"),
}
_BACKENDS = {
    "--inductor": ("inductor", "compile with Inductor (default)"),
    "--export": ("export", "run a strict torch.export"),
    "--export-aot-inductor": ("aot_inductor", "export, package with AOTInductor, and load"),
}


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
    return text


def _device(text: str) -> str:
    if not (text.isidentifier() and text.isascii()):
        raise ArgumentTypeError(
            f"{text!r} is no device type, such as cpu or cuda (CUDA_VISIBLE_DEVICES picks a GPU)"
        )
    return text.lower()


def settings_in(texts: tuple[str, ...]) -> dict[str, Any]:
    """From ``KEY=VALUE``, where a value is a Python literal or else a text."""
    settings = {}
    for key, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise UsageError(f"the option {key!r} must be KEY=VALUE.")
        try:
            settings[key] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            settings[key] = {"true": True, "false": False}.get(value, value)
    return settings


def _switched_on(run: Options, env: Mapping[str, str], switch: str) -> bool:
    """One of Inductor's switches that has a scope word of its own."""
    usual = env.get(f"TORCHINDUCTOR_{switch.upper()}") == "1"
    return bool(settings_in(run.inductor_config).get(switch, usual))


def _other_settings(run: Options) -> dict[str, Any]:
    worded = ("freezing", "max_autotune", "cpp_wrapper")
    return {
        key: value for key, value in settings_in(run.inductor_config).items() if key not in worded
    }


@dataclass(frozen=True, kw_only=True)
class Options:
    """It remembers which options it was given, so that ``lower | upper`` can lay one over another.

    Make a changed copy with ``|``: ``dataclasses.replace`` would count every option as given.
    """

    # fmt: off
    task: str = option("accuracy", "", "", _COMPILING, constants=_TASKS)
    mode: Mode = option("inference", "", "", _COMPILING,
        constants={f"--{mode}": (mode, f"run {mode}") for mode in MODES})
    dtype: Dtype = option("float32", "", "", _COMPILING, key="dtype",
        key_help="By default float32 on the CPU; elsewhere bfloat16, and amp in training.",
        constants={f"--{dtype}": (dtype, f"compute in {dtype}") for dtype in DTYPES})
    keep_dtypes: bool = option(False, "--keep-dtypes",
        "cast a factory's model only if it is all float32 (default unless a dtype is named)",
        _COMPILING)
    amp_dtype: Literal["", "float16", "bfloat16"] = option("", "--amp-dtype",
        "autocast to this instead of the device's default", _COMPILING,
        scope={"amp_dtype=": lambda run, _: run.dtype == "amp" and run.amp_dtype})
    backend: str = option("inductor", "--backend",
        "compile with this backend: a registered name, module:callable or file.py:callable",
        _COMPILING,
        key="backend",
        key_help="As `--backend` takes it. It is required unless the name gives it.",
        metavar="B", constants=_BACKENDS)
    backend_option: tuple[str, ...] = option((), "--backend-option",
        "pass one of torch.compile's options; may repeat", _COMPILING, metavar="K=V",
        free_text=True, scope={"backend_option=": lambda run, _: settings_in(run.backend_option)})
    device: str = option("", "--device -d --devices",
        "run on cpu, cuda, xpu or any other device type",
        _COMPILING, key="device",
        key_help="The device type: `cuda`, unless the name has `cpu_` or `xpu_`.",
        parse=_device)
    dynamic_batch_only: bool = option(False, "--dynamic-batch-only",
        "make the batch dimension dynamic, and run a second batch size", _COMPILING, key="dynamic",
        scope={"dynamic": lambda run, _: run.dynamic_batch_only})
    dynamic_shapes: bool = option(False, "--dynamic-shapes",
        "make all dimensions dynamic, and run a second batch size", _COMPILING,
        scope={"all_dynamic": lambda run, _: run.dynamic_shapes and not run.dynamic_batch_only})
    freezing: bool = option(False, "--freezing",
        "let Inductor fold weights into constants, in inference", _COMPILING, key="freezing",
        scope={"freezing": lambda run, env: run.mode == "inference"
            and (run.freezing or _switched_on(run, env, "freezing"))})
    compile_mode: str = option("", "--inductor-compile-mode",
        "set torch.compile's mode, such as max-autotune", _COMPILING,
        key="compile_mode", metavar="M",
        scope={"max_autotune": lambda run, env: run.compile_mode.startswith("max-autotune")
            or _switched_on(run, env, "max_autotune"),
            "compile_mode=": lambda run, _: run.compile_mode not in ("default", "max-autotune")
            and run.compile_mode})
    inductor_config: tuple[str, ...] = option((), "--inductor-config -c",
        "set one of Inductor's options, where file.py:name is a function; may repeat",
        _COMPILING, metavar="K=V", free_text=True,
        scope={"cpp_wrapper": lambda run, env: _switched_on(run, env, "cpp_wrapper"),
            "inductor_config=": lambda run, _: _other_settings(run)})
    batch_invariant: bool = option(False, "--batch-invariant",
        "require the same bits for a sample at smaller batch sizes", _COMPILING,
        scope={"batch_invariant": lambda run, _: run.batch_invariant})
    pretrained: bool = option(False, "--pretrained", "download and use real weights", _COMPILING,
        scope={"pretrained": lambda run, _: run.pretrained})
    isa: Literal["", "avx2", "avx512"] = option("", "--isa",
        "restrict the CPU's instruction set, and check that torch obeyed", _COMPILING, key="isa",
        scope={"avx2": lambda run, _: run.isa == "avx2",
            "avx512": lambda run, _: run.isa == "avx512"})
    disable_cudagraphs: bool = option(False, "--disable-cudagraphs", "do not use CUDA graphs",
        _COMPILING, scope={"no_cudagraphs": lambda run, _: run.disable_cudagraphs
            and (run.device, run.backend) == ("cuda", "inductor")})
    channels_last: bool = option(False, "--channels-last",
        "give weights and inputs of four dimensions the channels-last layout", _COMPILING,
        scope={"channels_last": lambda run, _: run.channels_last})
    compiled_autograd: bool = option(False, "--compiled-autograd",
        "in training, also capture and compile the whole backward pass", _COMPILING,
        scope={"compiled_autograd": lambda run, _: run.compiled_autograd
            and run.mode == "training"})
    with_compile_cost: bool = option(False, "--with-compile-cost",
        "in an accuracy run, also count what compiling costs", _REPLAYED | Role.MEASURES)
    probes: tuple[str, ...] = option((), "--probes",
        f"check beyond the example: default, all, none, or any of {', '.join(PROBES)}; "
        "default,-NAME leaves one out", _COMPILING,
        key="probes", metavar="A,B")
    nopython: bool = option(False, "--nopython", "make a graph break an error", _COMPILING,
        scope={"nopython": lambda run, _: run.nopython})
    translation_validation: bool | None = option(None, "--translation-validation",
        "check shape guards with z3 (on in the built-in dynamic accuracy configs)", _COMPILING,
        key="translation_validation")
    deterministic: bool = option(False, "--deterministic",
        "use deterministic kernels, also when timing", _COMPILING,
        scope={"deterministic": lambda run, _: run.deterministic})
    batch_size: Positive | None = option(None, "--batch-size --batch_size",
        "the batch size of every model that allows one", _COMPILING,
        scope={"batch_size=": lambda run, _: run.batch_size})
    batch_size_file: str = option("", "--batch-size-file",
        "read batch sizes from lines of name,size; overrides --batch-size", _EXPECTING,
        metavar="FILE", scope={"batch_size_file": lambda run, _: run.batch_size_file})
    iterations: Positive | None = option(None, "--iterations",
        "steps of an accuracy run (2; 3 with CUDA graphs)", _COMPILING,
        scope={"iterations=": lambda run, _: run.task == "accuracy" and run.iterations})
    repeat: Positive = option(30, "--repeat -n", "pairs of timing samples (30)", _COMPILING)
    iterations_per_run: Positive = option(1, "--iterations-per-run",
        "steps of a timing sample (1)", _COMPILING)
    threads: Positive | None = option(None, "--threads -t",
        "threads of a worker (accuracy 2, timing all)", _COMPILING,
        scope={"threads=": lambda run, _: run.threads})
    seed: Count = option(0, "--seed", "the programs of the suite `fused` (0, the fixed set)",
        _COMPILING, scope={"seed=": lambda run, _: run.seed})
    warm_start_latency: bool = option(False, "--warm-start-latency --warm_start_latency",
        "run twice with one compile cache, and keep the second run", _COMPILING,
        scope={"warm_start": lambda run, _: run.warm_start_latency})

    only: tuple[str, ...] = option((), "--only",
        "run this model, given by name or as file.py:factory; may repeat",
        _SELECTING, metavar="MODEL")
    filter: tuple[str, ...] = option((), "--filter -k", "keep the models that match", _SELECTING,
        metavar="REGEX", parse=_pattern)
    exclude: tuple[str, ...] = option((), "--exclude -x", "drop the models that match", _SELECTING,
        metavar="REGEX", parse=_pattern)
    exclude_exact: tuple[str, ...] = option((), "--exclude-exact", "drop one model", _SELECTING,
        metavar="MODEL")
    fast: bool = option(False, "--fast -f", "drop the models that take over 20 s", _SELECTING)
    time_limit: Positive | None = option(None, "--time-limit",
        "start no model after so many seconds; for triage, shrink so long (600)", _SELECTING,
        metavar="S")
    run: tuple[str, ...] = option((), "--run", "only this run of the session", _SELECTING,
        metavar="NAME", session_only=True)
    total_partitions: Positive | None = option(None, "--total-partitions",
        "split the suite into N shards", Role.CHECKS)
    partition_id: Count | None = option(None, "--partition-id", "run shard N, counted from 0",
        Role.CHECKS)
    no_skip: bool = option(False, "--no-skip", "also run the models that the suite skips",
        _EXPECTING)
    no_checkout: bool = option(False, "--no-checkout",
        "leave TorchBench's own models out; the verdict is then partial", Role.CHECKS)
    dashboard_tag: str | None = option(None, "--dashboard-tag",
        "choose a dashboard's runs, in place of DASHBOARD_TAG",
        _EXPECTING, metavar="TAG", session_only=True)

    pins: str = option("", "--pins", "pin files to lay over the defaults", _EXPECTING,
        metavar="DIR")
    python: str = option("", "--python", "use this interpreter's torch as it is", _EXPECTING,
        metavar="PATH")
    recording: str = option("", "--recording",
        "the folder of recorded calls that the suite `recorded` checks", _EXPECTING, metavar="DIR")
    checkout: str = option("", "--checkout", "a PyTorch checkout, for test configs", _EXPECTING,
        metavar="DIR", session_only=True)
    baselines: str = option("", "--baselines", "baselines to lay over the project's", _EXPECTING,
        key="baselines", metavar="DIR")
    targets: str = option("", "--targets",
        "take the performance targets from one of upstream's files", _EXPECTING,
        metavar="CSV", session_only=True)
    require_baseline: bool = option(False, "--require-baseline",
        "fail a model that no baseline row or graph-break budget holds", _REPLAYED,
        key="require_baseline")
    strict: bool | None = option(None, "--strict",
        "never adapt, and fail on whatever is stale or inconclusive (default when CI is set)",
        _LOCAL)

    timeout: Positive = option(2000, "--timeout", "seconds for each model (2000)",
        _REPLAYED | Role.MEASURES)
    pass_env: tuple[str, ...] = option((), "--pass-env",
        "let models see this variable, or those that match a pattern such as ACME_*", _REPLAYED,
        key="pass_env", metavar="NAME")
    jobs: Positive | None = option(None, "--jobs -j", "models at a time (default: the cores)",
        _LOCAL)
    cache: bool | None = option(None, "--cache",
        "reuse passing results when nothing has changed (default unless strict)", _LOCAL)
    fresh_process: bool = option(False, "--fresh-process",
        "start an interpreter for each model instead of forking", _REPLAYED | Role.MEASURES)
    ci: bool = option(False, "--ci", "ignore TORCHINDUCTOR_CACHE_DIR: compile caches start empty",
        _REPLAYED)
    kernel_cache: bool | None = option(None, "--kernel-cache",
        "take kernels that were built before from the store (default for accuracy runs)", _REPLAYED)
    cold_start_latency: bool = option(False, "--cold-start-latency --cold_start_latency",
        "the same as --ci --no-kernel-cache", _REPLAYED)

    output: str = option("", "--output",
        "the results file; earlier results are replaced (bench only)", _LOCAL, metavar="CSV")
    output_directory: str = option("", "--output-directory", "a session writes to DIR/<session>",
        _LOCAL, metavar="DIR")
    tag: str = option("", "--tag", "add a tag column", _REPLAYED, metavar="TEXT", free_text=True)
    explain: bool = option(False, "--explain",
        "also write each graph break to <output>_graph_breaks.csv", _REPLAYED)
    timing: bool = option(False, "--timing --print-memory --progress",
        "add compile time and memory to progress", _REPLAYED)
    print_compilation_time: bool = option(False, "--print-compilation-time",
        "the same as --timing", _REPLAYED)
    export_profiler_trace: bool = option(False, "--export-profiler-trace",
        "in a timed run, write a Chrome trace of each model to profiler_traces/", _REPLAYED)
    profiler_trace_name: str = option("", "--profiler-trace-name --profiler_trace_name",
        "what the traces' names start with (default: the run's name)", _REPLAYED, metavar="NAME",
        free_text=True)
    ignored: bool = option(False, "--dashboard --use-warm-peak-memory --use_warm_peak_memory",
        "accepted for upstream's scripts; memory is always measured after a warm-up", _LOCAL)
    accept: bool = option(False, "--accept", "merge the results into the baselines", _LOCAL)
    accept_failures: bool = option(False, "--accept-failures",
        "the same as --accept, new failures included", _LOCAL)
    # fmt: on

    chosen: tuple[str, ...] = field(init=False)

    def __new__(cls, **values: Any) -> Options:
        self = super().__new__(cls)
        object.__setattr__(self, "chosen", tuple(values))
        return self

    def add_to(self, lower: Options) -> Options:
        """As ``lower | self``, but a flag that may repeat keeps the values of both."""
        both = [n for n in self.chosen if n in lower.chosen and isinstance(getattr(self, n), tuple)]
        joined: dict[str, Any] = {name: getattr(lower, name) + getattr(self, name) for name in both}
        return lower | self | Options(**joined)

    def __or__(self, upper: Options) -> Options:
        return Options(**{name: getattr(o, name) for o in (self, upper) for name in o.chosen})

    def chose(self, *names: str) -> bool:
        """Was any of these given, as opposed to left at its default?"""
        assert OPTIONS.keys() >= set(names), names
        return any(name in self.chosen for name in names)

    def without(self, *names: str) -> Options:
        return Options(**{name: getattr(self, name) for name in self.chosen if name not in names})

    def keeping(self, *names: str) -> Options:
        return Options(**{name: getattr(self, name) for name in self.chosen if name in names})

    def having(self, role: Role) -> Options:
        return self.keeping(*(name for name in self.chosen if role in OPTIONS[name].role))

    def differing_from(self, other: Options) -> Options:
        return self.without(*(n for n in self.chosen if getattr(self, n) == getattr(other, n)))

    @property
    def narrowed(self) -> bool:
        return bool(self.having(Role.NARROWS).chosen)

    @property
    def accepting(self) -> bool:
        return self.accept or self.accept_failures

    @property
    def is_strict(self) -> bool:
        if self.strict is not None:
            return self.strict
        return os.environ.get("CI", "").strip().lower() not in ("", "0", "false", "no")


OPTIONS: Mapping[str, Option] = MappingProxyType(
    {row.name: row.metadata["option"] for row in fields(Options) if row.init}
)
