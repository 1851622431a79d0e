"""Compiling a model as the settings say, and reading back what the compiler did."""

from __future__ import annotations

import functools
import importlib
import inspect
import time
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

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


def configure(settings: Settings) -> ExitStack:
    """Apply the settings to torch's process-wide switches. Closing the result undoes that."""
    undo, exact = ExitStack(), not settings.timed
    switches: list[tuple[Any, str, Any]] = [
        (torch.backends.cudnn, "deterministic", exact or settings.deterministic),
        (torch.backends.cudnn, "benchmark", False),
        (torch._dynamo.config, "suppress_errors", False),
        # Like Inductor's fallback_random: compiled code must draw the numbers that eager draws.
        (torch._dynamo.config, "use_numpy_random_stream", True),
        *(_inductor_switch(key, value) for key, value in _inductor_options(settings).items()),
    ]
    if settings.device != "cpu":
        switches += _tf32_switches(allowed=not exact)
    # Not for accuracy runs, as upstream has it: Inductor then falls back to eager for scatters
    # and the like, which hides the bugs that users meet in them.
    if settings.deterministic:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Filling every allocation with NaN would double the memory traffic.
        filling = importlib.import_module("torch.utils.deterministic")
        switches.append((filling, "fill_uninitialized_memory", False))
    if settings.translation_validation:
        importlib.import_module("z3")
        shapes = importlib.import_module("torch.fx.experimental._config")
        switches.append((shapes, "translation_validation", True))
    for owner, name, value in switches:
        if (before := getattr(owner, name)) != value:
            undo.callback(setattr, owner, name, before)
            setattr(owner, name, value)
    return undo


def _tf32_switches(*, allowed: bool) -> list[tuple[Any, str, Any]]:
    """Once a user has set TF32 in torch's newer way, reading it in the older one raises."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    try:
        return [
            (owner, "allow_tf32", allowed)
            for owner in (cudnn, matmul)
            if owner.allow_tf32 != allowed
        ]
    except RuntimeError:
        owners = (matmul, cudnn.conv, cudnn.rnn)  # type: ignore[attr-defined]
        return [(owner, "fp32_precision", "tf32" if allowed else "ieee") for owner in owners]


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


def _inductor_switch(key: str, value: Any) -> tuple[Any, str, Any]:
    *path, name = key.split(".")
    try:
        owner = functools.reduce(getattr, path, torch._inductor.config)
        getattr(owner, name)
    except AttributeError:
        known = list(torch._inductor.config.shallow_copy_dict())
        raise UnknownName(f"Inductor option in torch {torch.__version__}:", key, known) from None
    return owner, name, value


def compile_arguments(settings: Settings, backend: object = None) -> dict[str, Any]:
    mode = settings.compile_mode if (backend or settings.backend) == "inductor" else ""
    if mode == "max-autotune" and not settings.cudagraphs:
        mode = "max-autotune-no-cudagraphs"
    return {
        "mode": mode or None,
        "options": dict(settings.backend_options) or None,
        "dynamic": {"all": True, "never": False}.get(settings.dynamic),
    }


def _forward(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


class Guest(Protocol):
    """A process that is not ours, in which the user may have compiled functions of their own."""

    has_company: bool

    def wipe(self) -> None: ...


@dataclass(frozen=True)
class Compiler:
    """Makes a ``Compiled`` that starts from nothing. Any earlier one must not be used again."""

    backend: str | Callable[..., Any]
    guest: Guest | None = None

    def __call__(self, trial: Trial) -> Compiled:
        if self.guest:
            self.guest.wipe()
        else:
            torch._dynamo.reset()
            torch._dynamo.utils.reset_frame_count()
        torch._dynamo.utils.graph_break_reasons.clear()
        counters.clear()
        return Compiled(trial, self)


class Compiled:
    """A ``Call`` that compiles on first use. ``code`` gathers what Inductor generates for it."""

    def __init__(self, trial: Trial, compiler: Compiler) -> None:
        self._trial = trial
        self._settings = trial.settings
        self._backend = compiler.backend
        self._apart = bool(compiler.guest and compiler.guest.has_company)
        self._call: Call | None = None
        self._frames_in_first_call = 0
        self._export_seconds = 0.0
        self.code: list[str] = []

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        if self._call is not None:
            return self._call(module, inputs)
        exporting = self._backend in EXPORTERS
        self._call = self._export(module, inputs) if exporting else self._compile()
        try:
            return self._call(module, inputs)
        finally:
            self._frames_in_first_call = evidence.model_frames()

    def compiling_backward(self) -> AbstractContextManager[object]:
        if not self._settings.compiled_autograd:
            return nullcontext()
        autograd = importlib.import_module("torch._dynamo.compiled_autograd")
        enable = getattr(autograd, "_enable", None) or autograd.enable  # before torch 2.6
        how = {"backend": self._backend, **compile_arguments(self._settings, self._backend)}
        context: AbstractContextManager[object] = enable(functools.partial(torch.compile, **how))
        return context

    def frames(self) -> int:
        """How often dynamo has set to work. It changes whenever its caches do."""
        return int(counters["frames"]["total"])

    def _compile(self) -> Call:
        settings = self._settings
        how = {"backend": self._backend, **compile_arguments(settings, self._backend)}
        how = _apart_from_the_users(**how) if self._apart else how
        forward = torch.compile(_forward, fullgraph=settings.fullgraph, **how)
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
            with zipfile.ZipFile(package) as archive:
                sources = [name for name in archive.namelist() if name.endswith(".cpp")]
                self.code += [archive.read(name).decode(errors="replace") for name in sources]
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


def _apart_from_the_users(backend: Any, mode: Any, options: Any, dynamic: Any) -> dict[str, Any]:
    """A backend equal to no other, so that neither side ever runs or counts the other's graphs."""
    wrapper: Any = (
        torch._TorchCompileInductorWrapper(mode, options, dynamic)
        if backend == "inductor"
        else torch._TorchCompileWrapper(backend, mode, options, dynamic)
    )
    isolates = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    how = {"backend": lambda graph, inputs: wrapper(graph, inputs), "dynamic": dynamic}
    return {**how, "isolate_recompiles": True} if isolates else how
