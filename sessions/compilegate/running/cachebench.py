"""Compile time with an empty cache, against the time with the cache that run has filled."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from compilegate_runner.records import Record, Status

from ..options.table import Options
from ..support.console import notice, one_line
from ..support.files import write_json
from ..support.secrets import redact_variables
from ..upstream.cachebench import json_rows
from .execution import Execution
from .measure import after_a_cold_run, measure
from .recorder import Recorder


def run_cachebench(run: Execution) -> Recorder:
    planned = run.planned
    pairs: dict[str, list[tuple[Record, Record]]] = {name: [] for name in planned.models}
    for _ in range(run.options.repeat):
        with tempfile.TemporaryDirectory() as cache:
            shared = Options(repeat=1, ci=False, cold_start_latency=False, kernel_cache=False)
            once = run.but(shared, TORCHINDUCTOR_CACHE_DIR=cache)
            cold, recorder = measure(once).results.records, measure(once)
        for warm in recorder.results.models:
            pairs[warm.name].append((cold[warm.name], warm))
    records = tuple(map(_combine, pairs.values()))
    recorder.update(models=records, env=redact_variables(planned.run.env), command=planned.command)
    measured = [record for record in records if record.status is Status.PASS]
    for record in measured:
        means = map(mean, record.measurements.values())
        notice(
            one_line(record.name)
            + ": compiling takes {:.1f} s cold and {:.1f} s warm".format(*means)
        )
    if measured:
        rows = [
            row for each in measured for row in json_rows(each, run.options, planned.suite.name)
        ]
        write_json(run.csv.with_name(planned.run.output), rows)
    return recorder


def _combine(pairs: Sequence[tuple[Record, Record]]) -> Record:
    for record in (after_a_cold_run(*pair) for pair in pairs):
        if record.status is not Status.PASS:
            return record
    seconds = {
        "cold_seconds": [cold.timings["compile"] for cold, _ in pairs],
        "warm_seconds": [warm.timings["compile"] for _, warm in pairs],
    }
    return replace(pairs[-1][1], measurements=seconds)
