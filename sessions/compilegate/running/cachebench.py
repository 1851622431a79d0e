"""Compile time with an empty cache, against the time with the cache that run has filled."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from compilegate_runner.protocol import Record, Status

from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..gate.results import Place, Results
from ..support.console import notice, one_line
from ..support.files import write_json
from .bench import gate, measure
from .setting import Setting


def run_cachebench(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    passes: dict[str, list[Mapping[str, Record]]] = {"cold": [], "warm": []}
    for _ in range(planned.options.repeat):
        with tempfile.TemporaryDirectory() as cache:
            once = replace(
                planned,
                run=replace(planned.run, env={**planned.run.env, "TORCHINDUCTOR_CACHE_DIR": cache}),
                options=replace(planned.options, repeat=1, ci=False, cold_start_latency=False),
            )
            for records in passes.values():
                recorder = measure(project, once, setting, csv, place)
                records.append(recorder.results.records)
    records_ = tuple(
        _combine([each[name] for each in passes["cold"]], [each[name] for each in passes["warm"]])
        for name in planned.models
    )
    recorder.update(models=records_, env=planned.run.env)
    measured = [each for each in records_ if each.status is Status.PASS]
    for each in measured:
        notice(f"{one_line(each.name)}: {each.notes[-1]}")
    if measured:
        write_json(
            csv.with_name(planned.run.output),
            [row for each in measured for row in _rows(each, planned)],
        )
    return gate(project, planned, recorder)


def _combine(cold: Sequence[Record], warm: Sequence[Record]) -> Record:
    if failed := next((each for each in (*cold, *warm) if each.status is not Status.PASS), None):
        return failed
    if any(each.effects.get("graph_cache_hits") == 0 for each in warm):
        cause = "the warm run took no graph from the cache, so it measured a cold compile"
        return replace(warm[-1], status=Status.NO_SIGNAL, cause=cause)
    seconds = {
        "cold_seconds": [each.timings["compile"] for each in cold],
        "warm_seconds": [each.timings["compile"] for each in warm],
    }
    means = "compiling takes {:.1f} s cold and {:.1f} s warm".format(*map(mean, seconds.values()))
    return replace(warm[-1], measurements=seconds, notes=(*warm[-1].notes, means))


def _rows(record: Record, planned: PlannedRun) -> Iterator[dict[str, Any]]:
    """Upstream's three records for a model."""
    options = planned.options
    cold, warm = record.measurements["cold_seconds"], record.measurements["warm_seconds"]
    metrics = {
        "Cold compile time (s)": cold,
        "Warm compile time (s)": warm,
        "Speedup (%)": [100 * (1 - sum(warm) / sum(cold))],
    }
    extra = {"is_dynamic": options.dynamic_batch_only, "device": options.device}
    for name, values in metrics.items():
        yield {
            "benchmark": {
                "name": "TorchCache Benchmark",
                "mode": options.mode,
                "extra_info": extra,
            },
            "model": {
                "name": record.name,
                "backend": options.backend,
                "origins": [planned.suite.name],
            },
            "metric": {"name": name, "type": "OSS model", "benchmark_values": values},
        }
