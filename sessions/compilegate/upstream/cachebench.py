"""The flags and the JSON of upstream's cachebench script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from compilegate_runner.records import Record

from ..options.table import MODES, Options
from ..support.arguments import Parser, at_least


def parse_flags(flags: Sequence[str], models: Sequence[str]) -> Options:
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


def json_rows(record: Record, options: Options, suite: str) -> Iterator[dict[str, Any]]:
    """The three records for a model."""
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
