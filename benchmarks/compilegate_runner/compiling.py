"""Compiling a model as the settings say, and reading back what the compiler did."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo
import torch._inductor.config
from torch._dynamo.utils import counters

from . import evidence
from .judging.trial import Call, Trial
from .models.subject import Inputs
from .protocol import Settings
from .records import Record
from .references import UnknownName, resolve

EXPORTERS = ("export", "aot_inductor")


def find_backend(name: str) -> str | Callable[..., Any]:
    if ":" in name:
        backend: Callable[..., Any] = resolve(name)
        if not callable(backend):
            raise TypeError(f"backend {name} is not callable")
        return backend
    known = [*torch._dynamo.list_backends(exclude_tags=()), *EXPORTERS]
    if name not in known:
        raise UnknownName("backend", name, known)
    return name


def configure(settings: Settings) -> None:
    """Apply the settings to torch's process-wide switches. Each model has its own process."""
    # Even to the same number: after a fork this rebuilds a pool that autograd's threads race for.
    torch.set_num_threads(settings.threads or torch.get_num_threads())
    exact = not settings.timed
    # Not for accuracy runs, as upstream has it: Inductor then falls back to eager for scatters
    # and the like, which hides the bugs that users meet in them.
    if settings.deterministic:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Filling every allocation with NaN would double the memory traffic.
        importlib.import_module("torch.utils.deterministic").fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.deterministic = exact or settings.deterministic
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = not exact
    torch.backends.cuda.matmul.allow_tf32 = not exact
    torch._dynamo.config.suppress_errors = False
    # Like Inductor's fallback_random: compiled code must draw the numbers that eager draws.
    torch._dynamo.config.use_numpy_random_stream = True
    if settings.translation_validation:
        importlib.import_module("z3")
        importlib.import_module("torch.fx.experimental._config").translation_validation = True  # type: ignore[attr-defined]
    for key, value in _inductor_options(settings).items():
        _set_inductor_option(key, value)


def _inductor_options(settings: Settings) -> dict[str, Any]:
    switches = {
        "triton.cudagraphs": settings.records_cudagraphs,
        "freezing": settings.freezing and not settings.training,
        "max_autotune": settings.backend == "aot_inductor"
        and settings.compile_mode == "max-autotune",
        "deterministic": settings.deterministic,
        "batch_invariant": settings.batch_invariant,
        "fallback_random": True,
    }
    return {**{key: True for key, on in switches.items() if on}, **settings.inductor_config}


def _set_inductor_option(key: str, value: Any) -> None:
    *path, name = key.split(".")
    try:
        owner = functools.reduce(getattr, path, torch._inductor.config)
        getattr(owner, name)
    except AttributeError:
        known = list(torch._inductor.config.shallow_copy_dict())
        raise UnknownName(f"Inductor option in torch {torch.__version__}:", key, known) from None
    setattr(owner, name, value)


def _forward(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


class Compiled:
    """A ``Call`` that compiles on first use and keeps count of what that took."""

    def __init__(self, trial: Trial, backend: str | Callable[..., Any] = "") -> None:
        self._trial = trial
        self._settings = trial.settings
        self._backend = backend or find_backend(trial.settings.backend)
        self._call: Call | None = None
        self._frames_in_first_call = 0
        self._export_seconds = 0.0
        torch._dynamo.reset()
        torch._dynamo.utils.reset_frame_count()
        torch._dynamo.utils.graph_break_reasons.clear()
        counters.clear()

    def __call__(self, module: torch.nn.Module, inputs: Inputs) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        if self._call is not None:
            return self._call(module, inputs)
        exporting = self._backend in EXPORTERS
        self._call = self._export(module, inputs) if exporting else self._compile()
        try:
            return self._call(module, inputs)
        finally:
            self._frames_in_first_call = counters["frames"]["total"]

    def _compile(self) -> Call:
        settings = self._settings
        mode = settings.compile_mode if self._backend == "inductor" else ""
        if mode == "max-autotune" and not settings.cudagraphs:
            mode = "max-autotune-no-cudagraphs"
        forward = torch.compile(
            _forward,
            backend=self._backend,
            mode=mode or None,
            options=dict(settings.backend_options) or None,
            fullgraph=settings.fullgraph,
            dynamic=True if settings.dynamic == "all" else None,
        )
        return lambda module, inputs: forward(module, inputs.args, inputs.kwargs)

    def _export(self, module: torch.nn.Module, inputs: Inputs) -> Call:
        started = time.perf_counter()
        example = self._trial.fresh_inputs(inputs)
        shapes = None
        if self._trial.dynamic_dims:
            shapes, tensors = torch.export.ShapesCollection(), example.tensors()
            for name, dim in self._trial.dynamic_dims.items():
                shapes[tensors[name]] = {dim: torch.export.Dim.AUTO}
        strict = self._backend == "export"
        program = torch.export.export(
            module, example.args, dict(example.kwargs), dynamic_shapes=shapes, strict=strict
        )
        counters["stats"]["unique_graphs"] = 1
        counters["stats"]["calls_captured"] = sum(
            node.op == "call_function" for node in program.graph.nodes
        )
        loaded: Callable[..., Any]
        if strict:
            loaded = program.module()
        else:
            package = torch._inductor.aoti_compile_and_package(program)
            loaded = torch._inductor.aoti_load_package(package)
        self._export_seconds = time.perf_counter() - started
        return lambda _, inputs: loaded(*inputs.args, **inputs.kwargs)

    def counters(self) -> dict[str, int]:
        return evidence.counts(self._frames_in_first_call)

    def described(self, record: Record) -> Record:
        """The record, with what the compiler did."""
        counts = self.counters()
        given_up = "dynamo hit its recompile limit, so from then on eager was compared with eager"
        return replace(
            record,
            counters=counts,
            breaks=evidence.breaks(),
            failed_guards=evidence.failed_guards(self._trial.subject.code)
            if counts["recompiles"] or counts["recompile_limits_hit"]
            else (),
            caveats=(*record.caveats, *[given_up] * bool(counts["recompile_limits_hit"])),
            timings={"compile": self._export_seconds or evidence.compile_seconds()},
        )
