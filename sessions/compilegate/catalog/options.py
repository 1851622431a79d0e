"""The options of a run, and the settings that the runner gets from them."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import Settings

from ..support.errors import UsageError
from .suites import anchor, require_file

# Two, so that parallel kernels are generated; fixed, so that no verdict depends on the machine.
_ACCURACY_THREADS = 2


@dataclass(frozen=True)
class Options:
    task: str = "accuracy"
    mode: str = "inference"
    dtype: str = "float32"
    amp_dtype: str = ""
    backend: str = "inductor"
    backend_option: Sequence[str] = ()
    compile_mode: str = ""
    device: str = ""
    dynamic_shapes: bool = False
    dynamic_batch_only: bool = False
    freezing: bool = False
    disable_cudagraphs: bool = False
    inductor_config: Sequence[str] = ()
    isa: str = ""
    nopython: bool = False
    translation_validation: bool | None = None
    deterministic: bool = False
    batch_invariant: bool = False
    pretrained: bool = False
    batch_size: int | None = None
    batch_size_file: str = ""
    iterations: int | None = None
    repeat: int = 30
    iterations_per_run: int = 1
    threads: int | None = None
    timeout: int = 2000

    only: Sequence[str] = ()
    filter: Sequence[str] = ()
    exclude: Sequence[str] = ()
    exclude_exact: Sequence[str] = ()
    no_skip: bool = False
    fast: bool = False
    total_partitions: int | None = None
    partition_id: int | None = None
    no_checkout: bool = False

    python: str = ""
    pins: str = ""
    baselines: str = ""
    targets: str = ""
    strict: bool | None = None
    jobs: int | None = None
    fresh_process: bool = False
    cache: bool | None = None
    ci: bool = False
    cold_start_latency: bool = False
    warm_start_latency: bool = False

    output: str = ""
    output_directory: str = ""
    tag: str = ""
    explain: bool = False
    printing: bool = False
    accept: bool = False
    accept_failures: bool = False
    run: Sequence[str] = ()
    dashboard_tag: str | None = None
    checkout: str = ""

    @property
    def is_strict(self) -> bool:
        return strict_by_default() if self.strict is None else self.strict

    def settings(self) -> Settings:
        dynamic = "batch" if self.dynamic_batch_only else "all" if self.dynamic_shapes else ""
        timed = self.task == "performance"
        if self.backend in ("aot_inductor", "export") and self.mode == "training":
            raise UsageError(f"{self.backend} runs inference only. Pass --inference.")
        backend = anchor(self.backend, Path.cwd())
        require_file(backend)
        validate = self.translation_validation
        settings = Settings(
            task=self.task,
            device=self.device,
            mode=self.mode,
            dtype=self.dtype,
            amp_dtype=self.amp_dtype,
            backend=backend,
            backend_options=dict(map(_key_and_value, self.backend_option)),
            compile_mode=self.compile_mode,
            dynamic=dynamic,
            freezing=self.freezing,
            cudagraphs=not self.disable_cudagraphs,
            inductor_config=dict(map(_key_and_value, self.inductor_config)),
            isa=self.isa,
            fullgraph=self.nopython,
            translation_validation=bool(dynamic and not timed) if validate is None else validate,
            deterministic=self.deterministic,
            batch_invariant=self.batch_invariant,
            pretrained=self.pretrained,
            batch_size=self.batch_size,
            repeat=self.repeat,
            iterations_per_run=self.iterations_per_run,
            threads=self.threads or (None if timed else _ACCURACY_THREADS),
        )
        # A CUDA graph is warmed up by one step and recorded by the next. Only a third replays it.
        steps = 3 if settings.records_cudagraphs else 2
        return replace(settings, iterations=self.iterations or steps)


def strict_by_default() -> bool:
    return os.environ.get("CI", "").strip().lower() not in ("", "0", "false", "no")


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"the option {text!r} must be KEY=VALUE.")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, {"true": True, "false": False}.get(value, value)


def layered(*layers: Mapping[str, Any]) -> Options:
    options = Options()
    for layer in layers:
        options = replace(options, **layer)
    return options
