"""Evidence that a compiler option took effect, from counters and from the generated code."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._dynamo.utils import counters

from .compiling import Compiled
from .judging.observation import Observation
from .judging.trial import Trial
from .protocol import Settings

_TUNABLE = re.compile(r"extern_kernels\.(add|b)?mm\(")


@contextmanager
def gathering(keep: Callable[[str], object]) -> Iterator[None]:
    """Hand over the code that Inductor generates, or takes from its cache, in the meantime."""
    lowering = importlib.import_module("torch._inductor.graph").GraphLowering
    with mock.patch.object(lowering, "save_output_code", staticmethod(keep), create=True):
        yield


def observed(
    settings: Settings, precision: torch.dtype, generated: Sequence[str]
) -> dict[str, Any]:
    effects: dict[str, Any] = {"precision": str(precision).removeprefix("torch.")}
    if settings.compiled_autograd:
        effects["autograd_captures"] = counters["compiled_autograd"]["captures"]
    if not settings.uses_inductor:
        return effects
    code = "\n".join(generated)
    inductor = counters["inductor"]
    effects.update(
        frozen_parameters=len(set(re.findall(r"_frozen_param\d+", code))),
        cpp_wrapper="CppWrapperCodeCache" in code,
        symbolic_sizes=len(set(re.findall(r"\b(s\d+) = ", code))),
        autotuned_operations=inductor["select_algorithm_autotune"],
        cudagraphs_recorded=_cudagraphs_recorded(),
        aot_packages=int(settings.backend == "aot_inductor" and bool(generated)),
        graph_cache_hits=inductor["fxgraph_cache_hit"],
        graph_cache_misses=inductor["fxgraph_cache_miss"],
    )
    if "'deterministic': True" in code:
        effects["deterministic_kernels"] = True
    if settings.device == "cpu":
        effects["isa"] = inductor_isa()
    return effects


def missing(
    trial: Trial, eager: Observation, effects: Mapping[str, Any], compiled: Compiled
) -> list[str]:
    """Each option that was asked for, had something to act on, and left no trace."""
    settings, code = trial.settings, "\n".join(compiled.code)
    # Inductor writes a smaller constant into its kernels. On a CPU it tunes only frozen weights.
    has_weights = compiled.evidence.largest_weight > 8
    can_tune = bool(_TUNABLE.search(code)) and (settings.device != "cpu" or settings.freezing)
    freezes = torch._inductor.config.freezing or settings.backend_options.get("freezing")
    freezes = freezes and not (settings.training or trial.model.needs_grad)
    is_ignored = settings.as_called and settings.backend.startswith(("eager", "aot_eager"))
    wraps = settings.backend == "inductor" and torch._inductor.config.cpp_wrapper
    # A CUDA graph works on copies of its inputs, so Inductor records none that writes to one.
    can_record = all(key.holder != "input" for key in eager.state)
    asked = {
        "freezing": (
            freezes and has_weights and settings.backend != "aot_inductor",
            "frozen_parameters",
        ),
        "the mode": (is_ignored and settings.compile_mode not in ("", "default"), ""),
        "the options": (is_ignored and settings.backend_options, ""),
        "cudagraphs": (settings.records_cudagraphs and can_record, "cudagraphs_recorded"),
        "the C++ wrapper": (wraps and bool(code), "cpp_wrapper"),
        "compiled autograd": (settings.compiled_autograd, "autograd_captures"),
        "max-autotune": (
            settings.compile_mode == "max-autotune"
            and can_tune
            and not effects["graph_cache_hits"],
            "autotuned_operations",
        ),
    }
    return [option for option, (on, key) in asked.items() if on and not effects.get(key)]


def _cudagraphs_recorded() -> int:
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if trees is None or not torch.cuda.is_initialized():
        return 0
    manager = trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    return sum(1 + root.num_descendants() for root in manager.get_roots()) if manager else 0


def inductor_isa() -> str:
    """The vector instruction set that Inductor generates code for, such as ``avx2``."""
    try:
        module = importlib.import_module("torch._inductor.cpu_vec_isa")
    except ImportError:  # before torch 2.5
        module = importlib.import_module("torch._inductor.codecache")
    return str(module.pick_vec_isa()).split()[0]


def require_isa(isa: str) -> None:
    chosen = {"ATen": torch.backends.cpu.get_cpu_capability().lower(), "Inductor": inductor_isa()}
    if set(chosen.values()) != {isa}:
        raise RuntimeError(f"this config needs a CPU with {isa}, but torch selected {chosen}")
