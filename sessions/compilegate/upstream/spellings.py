"""Upstream's config names, the flags that its script passes, and those of its cachebench."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from compilegate_runner.records import Record

from ..options.flags import Parser, at_least
from ..options.table import MODES, Options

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


def cachebench_options(flags: Sequence[str], models: Sequence[str]) -> Options:
    parser = Parser(prog="cachebench")
    parser.add_argument("--mode", choices=MODES, default="training")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeat", type=at_least(1), default=1)
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("-m", "--model", action="append")
    parser.add_argument("--benchmark")
    parsed = parser.parse_args(flags)
    return Options(
        only=tuple(parsed.model or models),
        mode=parsed.mode,
        device=parsed.device,
        repeat=parsed.repeat,
        dynamic_batch_only=parsed.dynamic,
        task="performance",
        dtype="amp" if parsed.mode == "training" else "bfloat16",
    )


def cachebench_rows(record: Record, options: Options, suite: str) -> Iterator[dict[str, Any]]:
    """The three records that upstream's cachebench writes for a model."""
    cold, warm = record.measurements["cold_seconds"], record.measurements["warm_seconds"]
    metrics = {
        "Cold compile time (s)": cold,
        "Warm compile time (s)": warm,
        "Speedup (%)": [100 * (1 - sum(warm) / sum(cold))],
    }
    extra = {"is_dynamic": options.dynamic_batch_only, "device": options.device}
    benchmark = {"name": "TorchCache Benchmark", "mode": options.mode, "extra_info": extra}
    for name, values in metrics.items():
        yield {
            "benchmark": benchmark,
            "model": {"name": record.name, "backend": options.backend, "origins": [suite]},
            "metric": {"name": name, "type": "OSS model", "benchmark_values": values},
        }
