"""The tools `cachebench` and `distributed`, which a config's run can name."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean

from compilegate_runner.protocol import BOOT
from compilegate_runner.records import Record, Status, how_it_ended

from ..options.table import Options
from ..support import commands
from ..support.console import notice, one_line
from ..support.errors import ToolError
from ..support.files import as_json, read_json
from ..support.secrets import redact_variables
from ..upstream.spellings import cachebench_rows
from . import machine
from .execution import Execution
from .measure import after_a_cold_run, measure
from .recorder import Recorder


def run_cachebench(run: Execution) -> Recorder:
    """Compile time with an empty cache, against the time with the cache that run has filled."""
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
    rows: list[object] = []
    for record in (record for record in records if record.status is Status.PASS):
        cold_mean, warm_mean = map(mean, record.measurements.values())
        times = f"{cold_mean:.1f} s cold and {warm_mean:.1f} s warm"
        notice(f"{one_line(record.name)}: compiling takes {times}")
        rows += cachebench_rows(record, run.options, planned.suite.name)
    if rows:
        recorder.write(planned.run.output, as_json(rows))
    recorder.update(models=records, env=redact_variables(planned.run.env), command=planned.command)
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


_RANKS = 2
_TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


def run_distributed(run: Execution) -> Recorder:
    """Compiled DDP training against eager, on two real ranks under torchrun."""
    run = run.but(Options(mode="training", threads=1, disable_cudagraphs=True))
    device, env, timeout = run.options.device, run.workspace.env, run.options.timeout
    if device != "cpu" and machine.count(device, env) < _RANKS:
        raise ToolError(f"DDP needs {_RANKS} {device} devices. Pass --device cpu for gloo.")
    recorder = run.recorder([f"ddp_rank_{rank}" for rank in range(_RANKS)])
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.txt")
        work = [str(BOOT), "distributed", json.dumps(asdict(run.settings)), scratch]
        code = commands.logged(
            [env.python, *_TORCHRUN, f"--nproc-per-node={_RANKS}", *work],
            log,
            env={**run.environ, "TORCHINDUCTOR_CACHE_DIR": scratch},
            timeout=timeout,
        )
        for rank in recorder.results.models:
            if code is None:
                record = rank.failing(Status.TIMEOUT, f"no result within {timeout} s", "process")
            elif not code and (path := Path(scratch, f"{rank.name}.json")).exists():
                record = Record.from_json(read_json(path))
            else:
                record = rank.failing(Status.CRASHED, f"torchrun {how_it_ended(code)}", "process")
            recorder.add(replace(record, log=str(log)))
    return recorder
