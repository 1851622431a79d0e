"""The runs that a ``DASHBOARD_TAG`` selects for a ``*_perf`` config."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..options.derived import spell
from ..options.table import MODES, Dtype, Mode, Options
from ..support.errors import UsageError, unknown
from .spellings import compile_options

NIGHTLY_TAG = (
    "training-true-inference-true-default-true-dynamic-true-cudagraphs-true-cppwrapper-true"
    "-aotinductor-true-freezing_cudagraphs-true"
)
_TASKS = (
    Options(task="accuracy", translation_validation=False),
    Options(task="performance", cold_start_latency=True),
)
_NO_CUDAGRAPHS = Options(disable_cudagraphs=True)
_RETIRED = "cudagraphs_low_precision"


@dataclass(frozen=True)
class Variant:
    key: str
    name: str
    options: Options = field(default_factory=Options)
    env: Mapping[str, str] = field(default_factory=dict)
    exporter: str = ""
    freezing: bool = False
    inference_only: bool = False
    accuracy_only: bool = False
    any_backend: bool = False


VARIANTS = (
    Variant("default", "no_cudagraphs", _NO_CUDAGRAPHS, any_backend=True),
    Variant("cudagraphs", "with_cudagraphs"),
    Variant(
        "dynamic",
        "dynamic",
        Options(dynamic_shapes=True, dynamic_batch_only=True),
        any_backend=True,
    ),
    Variant("cppwrapper", "cpp_wrapper", _NO_CUDAGRAPHS, {"TORCHINDUCTOR_CPP_WRAPPER": "1"}),
    Variant("freezing_cudagraphs", "with_cudagraphs_freezing", freezing=True, inference_only=True),
    Variant(
        "freeze_autotune_cudagraphs",
        "with_cudagraphs_freezing_autotune",
        env={"TORCHINDUCTOR_MAX_AUTOTUNE": "1"},
        freezing=True,
        inference_only=True,
    ),
    Variant(
        "aotinductor",
        "export",
        _NO_CUDAGRAPHS,
        exporter="export",
        inference_only=True,
        accuracy_only=True,
    ),
    Variant(
        "aotinductor",
        "aot_inductor",
        _NO_CUDAGRAPHS,
        exporter="aot_inductor",
        inference_only=True,
    ),
    Variant("maxautotune", "max_autotune", env={"TORCHINDUCTOR_MAX_AUTOTUNE": "1"}),
    Variant(
        "deterministic_perf",
        "deterministic_perf",
        _NO_CUDAGRAPHS | Options(deterministic=True),
        any_backend=True,
    ),
    Variant(
        "batch_invariant_accuracy",
        "batch_invariant_accuracy",
        _NO_CUDAGRAPHS | Options(batch_invariant=True),
        accuracy_only=True,
    ),
)
KEYS = (
    "training",
    "inference",
    "freezing",
    *dict.fromkeys(variant.key for variant in VARIANTS),
    _RETIRED,
)


def parse_tag(tag: str) -> frozenset[str]:
    """The keys that are on."""
    words = tag.strip().lower().split("-")
    if len(words) % 2 or not all(re.fullmatch("true|false", word) for word in words[1::2]):
        raise UsageError(
            f"DASHBOARD_TAG {tag!r} is not pairs of <key>-true or <key>-false. "
            "For example: inference-true-default-true."
        )
    switches: dict[str, str] = {}
    for key, value in zip(words[::2], words[1::2], strict=True):
        if key not in KEYS:
            raise unknown("key", key, KEYS, "DASHBOARD_TAG")
        if switches.setdefault(key, value) != value:
            raise UsageError(f"DASHBOARD_TAG sets {key} both true and false. Keep one.")
    return frozenset(key for key, value in switches.items() if value == "true")


@dataclass(frozen=True)
class DashboardRun:
    variant: Variant
    options: Options
    output: str

    def flags(self) -> list[str]:
        return list(spell(self.options, constants=bool(self.variant.exporter)))


def dashboard_runs(
    tag: str, config: Options, modes: Sequence[Mode], report_name: str, label: str
) -> tuple[list[DashboardRun], list[str]]:
    """The runs, in upstream's order, and a notice for each key that adds none."""
    on = parse_tag(tag)
    chosen = [variant for variant in VARIANTS if variant.key in on]
    usable = [variant for variant in chosen if variant.any_backend or config.backend == "inductor"]
    notices = [
        f"the setting {variant.name} is left out: it does not apply to the {config.backend} backend"
        for variant in chosen
        if variant not in usable
    ]
    if _RETIRED in on:
        notices.append(f"{_RETIRED} is accepted for old tags, but selects no setting")
    config |= Options(freezing=config.freezing or "freezing" in on)
    runs = [
        _run(task | Options(mode=mode), variant, config, report_name, label)
        for mode in reversed(MODES)
        if mode in on and mode in (modes or MODES)
        for task in _TASKS
        for variant in usable
        if not (variant.inference_only and mode == "training")
        and not (variant.accuracy_only and task.task == "performance")
    ]
    return runs, notices


def _run(
    options: Options, variant: Variant, config: Options, report_name: str, label: str
) -> DashboardRun:
    usual: Dtype = "amp" if options.mode == "training" or label == "cpu_x86" else "bfloat16"
    dtype = config.dtype if config.chose("dtype") else usual
    options |= Options(dtype=dtype, backend=variant.exporter or config.backend) | variant.options
    options |= Options(device=config.device) | compile_options(config)
    options |= Options(freezing=variant.freezing or config.freezing)
    prefix = re.sub(r"\W", "_", config.backend.rpartition(":")[2])
    name = f"{prefix}_{variant.name}_{report_name}_{dtype}_{options.mode}_{label}_{options.task}"
    return DashboardRun(variant, options, f"{name}.csv")
