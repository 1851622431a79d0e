"""Starting the runner, reading its events, and making sure that nothing of it is left behind."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from types import MappingProxyType
from typing import Any

from compilegate_runner.protocol import BOOT, Job, Settings

from ..envs.environments import Environment
from ..support.commands import kill_group
from ..support.console import is_secret
from ..support.files import write_json
from . import machine

_DEFAULTS = MappingProxyType(
    {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the usual check makes CUDA unusable after a fork
        "THP_MEM_ALLOC_ENABLE": "1",  # large tensors otherwise spend their time in page faults
        "PYTHONHASHSEED": "0",
        "TOKENIZERS_PARALLELISM": "false",
    }
)
_ISA_LIMITS = MappingProxyType(
    {
        "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
        "avx512": {},
    }
)


def worker_environ(
    env: Environment, settings: Settings, declared: Mapping[str, str]
) -> dict[str, str]:
    """Workers inherit everything but secrets. They get the hub's token, for gated weights."""
    inherited = {
        name: value
        for name, value in env.environ().items()
        if name == "HF_TOKEN" or not is_secret(name)
    }
    variables = {**_DEFAULTS, **inherited, **declared}
    if not settings.timed:  # a spinning thread would take its core from the neighbouring worker
        variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if settings.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if settings.task == "compile_cost":
        variables["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
    if settings.isa:
        machine.require_isa(settings.isa)
        variables.update(_ISA_LIMITS[settings.isa], ATEN_CPU_CAPABILITY=settings.isa)
    return variables


def can_fork() -> bool:
    """macOS has fork, but its system libraries abort in a child that uses them."""
    return sys.platform == "linux"


@contextmanager
def launch(
    python: Path, job: Job, environ: Mapping[str, str]
) -> Iterator[Iterator[dict[str, Any]]]:
    """The runner stops when its standard input closes, so it notices even a ``kill -9`` of us."""
    scratch = Path(job.scratch)
    write_json(scratch / "job.json", asdict(job))
    with (scratch / "runner.log").open("w") as log:
        process = subprocess.Popen(
            [python, "-u", BOOT, "serve", scratch / "job.json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environ,
            start_new_session=True,
        )
    workers: dict[int | None, int] = {}

    def events() -> Iterator[dict[str, Any]]:
        assert process.stdout is not None
        indices = {model.name: index for index, model in enumerate(job.models)}
        for line in process.stdout:
            if not line.startswith(b'{"event"'):  # printed by a start-up hook of the interpreter
                continue
            event = json.loads(line)
            if event["event"] == "started":
                workers[event["model"]] = event["pid"]
            else:
                ended = indices[event["record"]["name"]] if event["event"] == "finished" else None
                workers.pop(ended, None)
                yield event

    with process:
        try:
            yield events()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            for pid in (process.pid, *workers.values()):
                kill_group(pid)
