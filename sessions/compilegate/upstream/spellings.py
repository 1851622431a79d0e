"""Upstream's config names, and the flags that its script passes."""

from __future__ import annotations

import re
from typing import Any

from ..options.table import Options

ACCURACY = Options(ci=True, task="accuracy", timing=True, explain=True, print_compilation_time=True)
_NAME = re.compile(
    r"(?P<dynamic>dynamic_)?(?:(?P<device>cpu|xpu)_)?"
    r"(?P<backend>dynamo_eager|aot_eager|aot_inductor|max_autotune_inductor|inductor)"
    r"(?P<amp>_amp)?(?P<freezing>_freezing)?(?:_(?P<isa>avx2|avx512))?_(?P<suite>[\w-]+?)"
    r"(?P<perf>_perf(?:_(?P<hardware>\w+))?)?"
)


def keys_implied_by(name: str) -> dict[str, Any]:
    """The config keys that a conventional name stands for."""
    found = _NAME.fullmatch(name.lower())
    if found is None:
        return {}
    autotuned = found["backend"] == "max_autotune_inductor"
    hardware = found["hardware"] or ""
    if hardware == "compare":
        return _perf_compare(found["suite"])
    hardware = "rocm" if hardware.partition("_")[0] == "rocm" else hardware
    label = {"h100": "cuda_h100", "b200": "cuda_b200"}.get(hardware, hardware)
    on_hardware = label.partition("_")[0]
    keys = {
        "kind": "dashboard" if found["perf"] else None,
        "suite": found["suite"],
        "backend": "inductor" if autotuned else found["backend"].removeprefix("dynamo_"),
        "compile_mode": "max-autotune" if autotuned else None,
        "device": found["device"] or (on_hardware if on_hardware in ("cpu", "xpu") else None),
        "dynamic": bool(found["dynamic"]),
        "dtype": "amp" if found["amp"] else None,
        "freezing": bool(found["freezing"]),
        "isa": found["isa"],
        "label": label,
    }
    return {key: value for key, value in keys.items() if value}


def _perf_compare(suite: str) -> dict[str, Any]:
    flags = "--ci --performance --disable-cudagraphs --training --amp"
    run = {"output": f"training_{'timm_models' if suite == 'timm' else suite}.csv", "flags": flags}
    return {"suite": suite, "backend": "inductor", "runs": [run]}


def compile_options(config: Options) -> Options:
    """A config's compile mode and dynamic shapes, which upstream spells with two flags."""
    mode = Options(compile_mode=config.compile_mode) if config.compile_mode else Options()
    dynamic = Options(dynamic_shapes=True, dynamic_batch_only=True)
    return mode | dynamic if config.dynamic_batch_only else mode
