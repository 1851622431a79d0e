"""Compiled DDP training against eager, on two real ranks under torchrun."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from compilegate_runner.protocol import BOOT
from compilegate_runner.records import Record, Status, how_it_ended

from ..options.table import Options
from ..support import commands
from ..support.errors import UsageError
from ..support.files import read_json
from . import machine
from .execution import Execution
from .recorder import Recorder

_RANKS = 2
_TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


def run_distributed(run: Execution) -> Recorder:
    run = run.but(Options(mode="training", threads=1, disable_cudagraphs=True))
    device, env, timeout = run.options.device, run.workspace.env, run.options.timeout
    if device != "cpu" and machine.count(device, env) < _RANKS:
        raise UsageError(f"DDP needs {_RANKS} {device} devices. Pass --device cpu for gloo.")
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
