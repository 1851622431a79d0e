"""The runs that a ``DASHBOARD_TAG`` selects for a ``*_perf`` config."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..support.errors import UsageError, unknown
from .configs import Config, Run

NIGHTLY_TAG = (
    "training-true-inference-true-default-true-dynamic-true-cudagraphs-true-cppwrapper-true"
    "-aotinductor-true-freezing_cudagraphs-true"
)
_TARGETS = (("accuracy", "--no-translation-validation"), ("performance", "--cold-start-latency"))
_RETIRED = "cudagraphs_low_precision"


@dataclass(frozen=True)
class Variant:
    key: str
    name: str
    flags: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    exporter: str = ""
    freezing: bool = False
    inference_only: bool = False
    accuracy_only: bool = False
    any_backend: bool = False


VARIANTS = (
    Variant("default", "no_cudagraphs", "--disable-cudagraphs", any_backend=True),
    Variant("cudagraphs", "with_cudagraphs"),
    Variant("dynamic", "dynamic", "--dynamic-shapes --dynamic-batch-only", any_backend=True),
    Variant(
        "cppwrapper", "cpp_wrapper", "--disable-cudagraphs", {"TORCHINDUCTOR_CPP_WRAPPER": "1"}
    ),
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
        "--disable-cudagraphs",
        exporter="--export",
        inference_only=True,
        accuracy_only=True,
    ),
    Variant(
        "aotinductor",
        "aot_inductor",
        "--disable-cudagraphs",
        exporter="--export-aot-inductor",
        inference_only=True,
    ),
    Variant("maxautotune", "max_autotune", env={"TORCHINDUCTOR_MAX_AUTOTUNE": "1"}),
    Variant(
        "deterministic_perf",
        "deterministic_perf",
        "--disable-cudagraphs --deterministic",
        any_backend=True,
    ),
    Variant(
        "batch_invariant_accuracy",
        "batch_invariant_accuracy",
        "--disable-cudagraphs --batch-invariant",
        accuracy_only=True,
    ),
)
KEYS = (
    "training",
    "inference",
    "freezing",
    *dict.fromkeys(each.key for each in VARIANTS),
    _RETIRED,
)


def parse_tag(tag: str) -> frozenset[str]:
    """The keys that are on."""
    words = tag.strip().lower().split("-")
    if len(words) % 2 or not all(re.fullmatch("true|false", each) for each in words[1::2]):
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


def dashboard_runs(config: Config, report_name: str, tag: str) -> tuple[list[Run], list[str]]:
    """The runs, in upstream's order, and a notice for each key that adds none."""
    on = parse_tag(tag)
    chosen = [each for each in VARIANTS if each.key in on]
    usable = [each for each in chosen if each.any_backend or config.backend == "inductor"]
    notices = [
        f"variant {each.name} is left out: it does not apply to the {config.backend} backend"
        for each in chosen
        if each not in usable
    ]
    if _RETIRED in on:
        notices.append(f"{_RETIRED} is accepted for old tags, but selects no variant")
    runs = list(_runs(config, report_name, on, usable))
    if not runs:
        raise UsageError(
            f"DASHBOARD_TAG {tag!r} selects nothing for {config.name}. "
            "Turn on training or inference, and a variant that applies, such as default."
        )
    return runs, notices


def _runs(
    config: Config, report_name: str, on: frozenset[str], variants: list[Variant]
) -> Iterator[Run]:
    label = config.label or config.device
    prefix = re.sub(r"\W", "_", config.backend.rpartition(":")[2])
    extras = config.compile_flags()
    for mode in ("training", "inference"):
        if mode not in on.intersection(config.modes or on):
            continue
        dtype = config.dtype or ("amp" if mode == "training" or label == "cpu_x86" else "bfloat16")
        for target, extra in _TARGETS:
            for variant in variants:
                if (variant.inference_only and mode == "training") or (
                    variant.accuracy_only and target == "performance"
                ):
                    continue
                flags = [f"--{target}", extra, f"--{mode}", f"--{dtype}"]
                flags += [variant.exporter] if variant.exporter else ["--backend", config.backend]
                flags += [*variant.flags.split(), "--device", config.device, *extras, *config.flags]
                flags += ["--freezing"] * (variant.freezing or config.freezing or "freezing" in on)
                output = (
                    f"{prefix}_{variant.name}_{report_name}_{dtype}_{mode}_{label}_{target}.csv"
                )
                env = {**config.env, **variant.env}
                yield Run(output, tuple(flags), env, config.suite, variant=variant.name)
