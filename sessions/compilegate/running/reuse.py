"""Passing accuracy results, kept under a fingerprint of everything that could change them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import BOOT, Model, Record, Settings, Status

from ..support.errors import UsageError
from ..support.files import cache_directory, digest, read_json, write_json

_TORCH_BACKENDS = ("eager", "aot_eager", "inductor", "export", "aot_inductor")
# A variable counts if its first word starts with one of these.
_RELEVANT = (
    *(
        "TORCH",
        "PYTORCH",
        "ATEN",
        "AOT",
        "INDUCTOR",
        "DYNAMO",
        "TRITON",
        "TRANSFORMERS",
        "TIMM",
        "HF",
    ),
    *(
        "CUDA",
        "CUBLAS",
        "CUDNN",
        "NVIDIA",
        "HIP",
        "ROCM",
        "OMP",
        "GOMP",
        "KMP",
        "MKL",
        "ONEDNN",
        "DNNL",
    ),
    *(
        "OPENBLAS",
        "FBGEMM",
        "MALLOC",
        "LD",
        "DYLD",
        "CC",
        "CXX",
        "CFLAGS",
        "CPATH",
        "CPLUS",
        "PYTHON",
        "USE",
    ),
)


class Store:
    """Without ``enabled``, it neither finds nor keeps anything."""

    def __init__(
        self,
        enabled: bool,
        env_key: str,
        settings: Settings,
        environ: Mapping[str, str],
        machine: Mapping[str, Any],
        extra: object,
    ) -> None:
        knowable = settings.backend in _TORCH_BACKENDS and not settings.pretrained
        known_device = settings.device == "cpu" or bool(machine["gpus"])
        self._enabled = (
            enabled and bool(env_key) and settings.task == "accuracy" and knowable and known_device
        )
        variables = {name: value for name, value in environ.items() if name.startswith(_RELEVANT)}
        self._fingerprint = digest(
            env_key, _runner_digest(), asdict(settings), variables, machine, extra
        )

    def _path(self, model: Model) -> Path | None:
        # A hub name or folder can change under us, and so can the user's own code.
        outside = model.origin == "user" or model.loss or "/" in model.target
        if outside or not self._enabled:
            return None
        row = asdict(replace(model, seconds=0.0, gigabytes=0.0))
        return cache_directory("results") / f"{digest(self._fingerprint, row)}.json"

    def find(self, model: Model) -> Record | None:
        path = self._path(model)
        if path is None or not path.exists():
            return None
        with suppress(UsageError, KeyError, TypeError, ValueError):  # damaged: just run it again
            return replace(Record.from_json(read_json(path)), reused=True, log="")
        return None

    def keep(self, model: Model, record: Record) -> None:
        if record.status is Status.PASS and (path := self._path(model)):
            write_json(path, asdict(record))


def _runner_digest() -> str:
    sources = sorted(BOOT.parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
