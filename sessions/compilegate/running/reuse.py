"""Passing accuracy results, kept under a fingerprint of everything that could change them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import BOOT, Model
from compilegate_runner.records import Record, Status

from ..options.derived import reuse_key
from ..store.scopes import BACKENDS
from ..support.cache import cache_directory
from ..support.errors import UsageError
from ..support.files import digest, folder_digest, read_json, write_json
from . import machine
from .execution import Execution

# A variable counts if its name starts with one of these.
_RELEVANT = (
    *("TORCH", "PYTORCH", "ATEN", "AOT", "INDUCTOR", "DYNAMO", "TRITON", "TRANSFORMERS", "TIMM"),
    *("HF", "CUDA", "CUBLAS", "CUDNN", "NVIDIA", "HIP", "ROCM", "OMP", "GOMP", "KMP", "MKL"),
    *("ONEDNN", "DNNL", "OPENBLAS", "FBGEMM", "MALLOC", "LD", "DYLD", "CC", "CXX", "CFLAGS"),
    *("CPATH", "CPLUS", "PYTHON", "USE", "ENABLE", "DISABLE", "ALLOW", "UNSAFE", "_TORCH"),
    *("PTXAS", "NVPTX", "AMDGCN", "LLVM", "MLIR", "CUTLASS", "CUTEDSL", "HALIDE", "ONEAPI"),
    *("FX", "FAKE", "TENSORIFY", "PARTITIONER", "_SPLITTER"),
)


def relevant(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that can change what is compiled, or how it runs."""
    return {name: value for name, value in variables.items() if name.startswith(_RELEVANT)}


class Passes:
    """Where something that the fingerprint cannot see may matter, nothing is found or kept."""

    def __init__(
        self,
        run: Execution,
        variables: Mapping[str, str],
        hardware: Mapping[str, Any],
        checkout: str,
    ) -> None:
        options, workspace = run.options, run.workspace
        self._enabled = all(
            [
                not options.is_strict if options.cache is None else options.cache,
                options.task == "accuracy" and not options.warm_start_latency,
                options.backend in BACKENDS and not options.pretrained,
                workspace.env.key and not workspace.needs.project,
                options.device == "cpu" or hardware["gpus"],
            ]
        )
        self._fingerprint = digest(
            workspace.env.key,
            folder_digest(BOOT.parent),
            reuse_key(options),
            relevant(variables),
            machine.compiler_digest(variables),
            (run.planned.run.env, hardware, checkout),
        )

    def _path(self, model: Model) -> Path | None:
        # A hub name or folder can change under us, and so can the user's own code.
        scripted = model.script and not model.script.startswith("compilegate_runner.")
        outside = model.origin == "user" or model.loss or scripted or "/" in model.target
        outside = outside or (model.source == "transformers" and not model.target[:1].isupper())
        outside = outside or (model.source != "checkout" and Path(model.target).is_dir())
        if outside or not self._enabled:
            return None
        row = asdict(replace(model, seconds=0.0, gigabytes=0.0, inductor_seconds=0.0))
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
