"""Compiled DDP training against eager, on two real ranks under torchrun."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from compilegate_runner.protocol import BOOT, Record, Status

from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..gate.results import Place, Results
from ..support import commands
from ..support.errors import UsageError
from ..support.files import read_json
from . import launcher, machine
from .bench import blank_results, gate
from .recorder import Recorder
from .setting import Setting

_RANKS = 2


def run_distributed(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    options = replace(planned.options, mode="training", threads=1, disable_cudagraphs=True)
    planned, settings = replace(planned, options=options), options.settings()
    if settings.device != "cpu" and machine.count(settings.device, setting.env) < _RANKS:
        raise UsageError(
            f"DDP needs {_RANKS} {settings.device} devices. Pass --device cpu for gloo."
        )
    environ = launcher.worker_environ(setting.env, settings, planned.run.env)
    ranks = tuple(Record(f"ddp_rank_{rank}", Status.UNFINISHED) for rank in range(_RANKS))
    recorder = Recorder(csv, replace(blank_results(planned, setting, place, environ), models=ranks))
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.txt")
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        work = [
            f"--nproc-per-node={_RANKS}",
            str(BOOT),
            "distributed",
            json.dumps(asdict(settings)),
            scratch,
        ]
        done = commands.capture(
            [setting.env.python, *torchrun, *work],
            env={**environ, "TORCHINDUCTOR_CACHE_DIR": scratch},
            timeout=options.timeout,
        )
        log.write_text(done.stdout + done.stderr)
        for rank in ranks:
            record = replace(
                rank, status=Status.CRASHED, cause=f"torchrun exited with status {done.returncode}"
            )
            if not done.returncode and (path := Path(scratch, f"{rank.name}.json")).exists():
                record = Record.from_json(read_json(path))
            recorder.add(replace(record, log=str(log)))
    return gate(project, planned, recorder)
