"""Compiling a model as the settings say, and reading back what the compiler did."""

from __future__ import annotations

import functools
import gc
import importlib
import importlib.util
import inspect
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol
from unittest import mock

import torch
import torch._dynamo
import torch._inductor.config
from torch._dynamo import lookup_backend
from torch._dynamo.utils import counters

from . import evidence
from .judging.eager import Call, stance
from .judging.trial import Trial
from .models.subject import Inputs
from .operators import Operators
from .protocol import EXPORTERS, Settings
from .records import Cause, Record, Status
from .references import UnknownName, is_reference, resolve

_OVERRIDES = ("debug_backend_override", "debug_inductor_config_override")
_BISECTOR = "torch._inductor.compiler_bisector"
_FELL_BACK = Cause("dynamo hit its recompile limit", "fell back")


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


def check_inductor_arguments(mode: str | None, options: Mapping[str, Any] | None) -> None:
    modes = list(torch._inductor.list_mode_options())
    if mode and mode not in modes:
        raise UnknownName("mode", mode, modes)
    for key, value in (options or {}).items():
        if key not in ("guard_filter_fn", "use_aoti"):  # which torch.compile takes for itself
            _inductor_switch(key.replace("-", "_"), value)


def configure(settings: Settings) -> ExitStack:
    """Apply the settings to torch's process-wide switches. Closing the result undoes that."""
    undo, exact = ExitStack(), not settings.timed
    switches: list[tuple[Any, str, Any]] = [
        (torch.backends.cudnn, "deterministic", exact or settings.deterministic),
        (torch.backends.cudnn, "benchmark", False),
        (torch._dynamo.config, "suppress_errors", False),
        (torch._dynamo.config, "error_on_recompile", False),  # which probes cause on purpose
        # Like Inductor's fallback_random: compiled code must draw the numbers that eager draws.
        (torch._dynamo.config, "use_numpy_random_stream", True),
        *(_inductor_switch(key, value) for key, value in _inductor_options(settings).items()),
    ]
    dynamo = torch._dynamo.config
    switches += [(dynamo, name, "") for name in _OVERRIDES if hasattr(dynamo, name)]
    if settings.device != "cpu" and not settings.as_called:
        switches += _tf32_switches(allowed=not exact)
    # Not for accuracy runs, as upstream has it: Inductor then falls back to eager for scatters
    # and the like, which hides the bugs that users meet in them.
    if settings.deterministic:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Filling every allocation with NaN would double the memory traffic.
        filling = importlib.import_module("torch.utils.deterministic")
        switches.append((filling, "fill_uninitialized_memory", False))
    if settings.translation_validation:
        switches += _validation_switches()
    for owner, name, value in switches:
        if (before := getattr(owner, name)) != value:
            undo.callback(setattr, owner, name, before)
            setattr(owner, name, value)
    return undo


def _validation_switches() -> list[tuple[Any, str, Any]]:
    """z3 checks every guard, without the work for messages that a pass never prints."""
    z3 = importlib.import_module("z3")
    shapes = importlib.import_module("torch.fx.experimental._config")
    validator = importlib.import_module("torch.fx.experimental.validator")
    return [
        (shapes, "translation_validation", True),
        # To bisect a failure, torch copies the sizes of all inputs at each step of its reasoning.
        (shapes, "translation_validation_no_bisect", True),
        # It formats each guard for a debug log, and simplifies it anew at every level.
        (validator, "z3str", z3.AstRef.sexpr),
    ]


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
        known = list(torch._inductor.config.get_config_copy())
        raise UnknownName(f"Inductor option in torch {torch.__version__}:", key, known) from None
    return owner, name, resolve(value) if is_reference(value) else value


def compile_arguments(settings: Settings, backend: object = None) -> dict[str, Any]:
    takes_mode = settings.as_called or (backend or settings.backend) == "inductor"
    mode = settings.compile_mode if takes_mode else ""
    if mode == "max-autotune" and not settings.cudagraphs:
        mode = "max-autotune-no-cudagraphs"
    return {
        "mode": mode or None,
        "options": dict(settings.backend_options) or None,
        "dynamic": {"all": True, "never": False}.get(settings.dynamic),
    }


def _forward(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


def _calling(exported: Callable[..., Any]) -> Callable[[Any, Inputs], Any]:
    return lambda _, inputs: exported(*inputs.args, **inputs.kwargs)


def _release_frozen_weights() -> None:
    """torch keeps its last graph, in which freezing has packed a layer anew for each call of it."""
    tracing = importlib.import_module("torch.fx.experimental.proxy_tensor")
    getattr(tracing, "_FAKE_TENSOR_ID_TO_PROXY_MAP_FOR_EXPORT", {}).clear()
    gc.collect()


class Guest(Protocol):
    """A process that is not ours, in which the user may have compiled functions of their own."""

    has_company: bool

    def wipe(self) -> None: ...


@dataclass(frozen=True)
class Compiler:
    """Makes a ``Compiled`` that starts from nothing. Any earlier one must not be used again."""

    backend: str | Callable[..., Any]
    guest: Guest | None = None
    bisecting: bool = False  # and so torch may put another backend in its place
    operators: Operators | None = None  # which is told of every op that the backend gets

    def __call__(self, trial: Trial) -> Compiled:
        self.wipe()
        return Compiled(trial, self)

    def wipe(self) -> None:
        if self.guest:
            self.guest.wipe()
        else:
            torch._dynamo.reset()
            torch._dynamo.utils.reset_frame_count()
        torch._dynamo.utils.graph_break_reasons.clear()
        counters.clear()


class Compiled(Call):
    """Compiles on first use. ``code`` gathers what Inductor generates for it."""

    def __init__(self, trial: Trial, compiler: Compiler) -> None:
        self._trial = trial
        self._settings = trial.settings
        self._compiler, self._backend = compiler, compiler.backend
        self._call: Callable[[Any, Inputs], Any] | None = None
        self._frames_in_first_call = self._frames_when_listening = 0
        self._export_seconds = 0.0
        self._package = ""  # AOTInductor's
        self.evidence = evidence.Evidence(trial.model.packages, trial.model.own_breaks)
        self.code: list[str] = []
        self.calls = 0

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        self.calls += 1
        self._stop_listening()
        if self._package and self._call is None:
            self._call = _calling(torch._inductor.aoti_load_package(self._package))
        if self._call is not None:
            with self._listening() if self.calls == 2 else nullcontext():
                return self._call(module, inputs)
        exporting = self._backend in EXPORTERS
        self._call = self._export(module, inputs) if exporting else self._compile()
        try:
            return self._call(module, inputs)
        finally:
            self._frames_in_first_call = self.evidence.model_frames()

    @property
    def awaits_export(self) -> bool:
        """As it still does after an export that has failed."""
        return self._backend in EXPORTERS and not (self._call or self._package)

    @contextmanager
    def running(self) -> Iterator[None]:
        """With nothing in force that would put another backend in the place of ours."""
        with ExitStack() as stack:
            stack.callback(self._unload)
            stack.enter_context(stance("default"))
            stack.enter_context(torch._dynamo.config.patch(suppress_errors=False))
            stack.enter_context(self.evidence.gathering())
            if importlib.util.find_spec(_BISECTOR):
                stack.enter_context(mock.patch(f"{_BISECTOR}.get_env_val", lambda _: None))
            if operators := self._compiler.operators:
                stack.enter_context(operators.gathering())
                stack.callback(self._stop_listening)
            if self._settings.compiled_autograd:
                autograd = importlib.import_module("torch._dynamo.compiled_autograd")
                enable = getattr(autograd, "_enable", None) or autograd.enable  # before torch 2.6
                stack.enter_context(enable(functools.partial(torch.compile, **self._arguments())))
            yield

    def _unload(self) -> None:
        """A loaded package holds its weights, and what the last run did to its buffers."""
        if self._package and not self._settings.timed:  # for a new one starts cold
            self._call = None

    def _listening(self) -> AbstractContextManager[object]:
        """For the ops that run in eager, from a call that needs no compile to its backward pass."""
        self._frames_when_listening = self.evidence.frames()
        return self._compiler.operators.listen() if self._compiler.operators else nullcontext()

    def _stop_listening(self) -> None:
        if operators := self._compiler.operators:
            operators.stop(keep=self.evidence.frames() == self._frames_when_listening)

    def _arguments(self) -> dict[str, Any]:
        return {"backend": self._backend, **compile_arguments(self._settings, self._backend)}

    def _compile(self) -> Callable[[Any, Inputs], Any]:
        how, guest = self._arguments(), self._compiler.guest
        how = _apart_from_the_users(**how) if guest and guest.has_company else how
        forward = torch.compile(_forward, fullgraph=self._settings.fullgraph, **how)
        return lambda module, inputs: forward(module, inputs.args, inputs.kwargs)

    def _export(self, module: torch.nn.Module, inputs: Inputs) -> Callable[[Any, Inputs], Any]:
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
        self.evidence.note_weights(program.parameters())
        loaded: Callable[..., Any]
        if strict:
            loaded = program.module()
        else:
            self._package = torch._inductor.aoti_compile_and_package(program)
            _release_frozen_weights()
            loaded = torch._inductor.aoti_load_package(self._package)
            with zipfile.ZipFile(self._package) as archive:
                sources = [name for name in archive.namelist() if name.endswith(".cpp")]
                self.code += [archive.read(name).decode(errors="replace") for name in sources]
        self._export_seconds = time.perf_counter() - started
        return _calling(loaded)

    def counters(self) -> dict[str, int]:
        return self.evidence.counts(self._frames_in_first_call)

    def described(self) -> Record:
        """What the compiler did. It is a failure if the code that ran was not the backend's."""
        counts = self.counters()
        recompiled = counts["recompiles"] or counts["recompile_limits_hit"]
        code, private = self._trial.subject.code, self._settings.private
        record = Record(
            self._trial.model.name,
            Status.PASS,
            counters=counts,
            breaks=self.evidence.breaks(),
            failed_guards=evidence.failed_guards(code, private=private) if recompiled else (),
            timings={"compile": self._export_seconds or evidence.compile_seconds()},
        )
        if problem := self._not_the_backends(counts["unique_graphs"]):
            return record.failing(Status.NO_GRAPH, problem)
        if counts["recompile_limits_hit"]:
            source = "".join(guard.place for guard in record.failed_guards[:1])
            causes = (replace(_FELL_BACK, source=source),)
            return replace(record, status=Status.FELL_BACK, causes=causes)
        return record

    def _not_the_backends(self, graphs: int) -> str:
        if error := self.evidence.suppressed:
            return f"suppress_errors hid a failure to compile, so that part ran in eager: {error}"
        if not graphs:
            return "no graph was captured, so nothing compiled was compared"
        if self._backend in EXPORTERS or self._compiler.bisecting:
            return ""
        used, ours = self.evidence.backends, [self._backend, lookup_backend(self._backend)]
        if len(used) < graphs or not any(backend in ours for backend in used):
            return f"something else than {self._settings.backend} compiled graphs in its place"
        return ""


class AsItStands(Compiled):
    """Calls a model that compiles itself, and so leaves the backend and settings to its author."""

    def _compile(self) -> Callable[[Any, Inputs], Any]:
        return Call()

    def _export(self, module: torch.nn.Module, inputs: Inputs) -> Callable[[Any, Inputs], Any]:
        return Call()

    def _not_the_backends(self, graphs: int) -> str:
        return super()._not_the_backends(graphs) if self.evidence.suppressed else ""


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
