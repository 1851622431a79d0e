"""Checks made once before any model, and the warm-up that every forked worker inherits."""

from __future__ import annotations

import importlib
import pkgutil
import platform
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from .. import devices, effects, operators
from ..compiling import Compiler, find_backend
from ..failures import failing_as
from ..judging.trial import Trial
from ..models import samples
from ..models.subject import Inputs, Subject
from ..protocol import EXPORTERS, MISSING_PACKAGE, RECORDED, SAMPLED, Job, Model, Settings
from ..records import Record, Status
from ..state.outside import sparing_files


class _Tiny(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(32, 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.linear(x)) + x


def _compile_tiny(settings: Settings) -> None:
    # Packaging takes many seconds even for this; generating its kernels needs the same tools.
    backend = {"aot_inductor": "inductor"}.get(settings.backend, settings.backend)
    settings = replace(
        settings, backend=backend, dynamic="", iterations=1, dtype="float32", compile_mode=""
    )
    inputs = Inputs.of(torch.ones(4, 32, device=settings.device))
    subject = Subject(_Tiny().to(settings.device), inputs, 4)
    trial = Trial(subject, Model("tiny", "factory", ""), settings)
    trial.observe(Compiler(find_backend(backend))(trial))


def run(job: Job, *, compiles: bool) -> Record:
    """Does the backend compile at all? Whether it is right is for the models to say."""
    settings = job.settings
    try:
        _import_for(job)
    except ModuleNotFoundError as error:
        text = f"the suite needs the package {error.name}, which {sys.executable} lacks. Install it"
        return Record("preflight", Status.PASS).failing(Status.INFRA_ERROR, text, MISSING_PACKAGE)
    with failing_as(Status.INFRA_ERROR, Status.INFRA_ERROR):
        if not devices.count(settings.device):
            raise RuntimeError(f"torch {torch.__version__} sees no {settings.device} device")
        if settings.isa:
            effects.require_isa(settings.isa)
        if compiles:
            _compile_tiny(settings)
    core = {"core_operators": operators.core()}
    return Record("preflight", Status.PASS, effects=core, measurements=describe(settings.device))


def _import_for(job: Job) -> None:
    """What all the models of a source need, so that its lack is one error and not one for each."""
    for source in {model.source for model in job.models}:
        if source in SAMPLED:
            samples.table(source)
        elif source == RECORDED:
            importlib.import_module("cloudpickle")


def describe(device: str) -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        **devices.describe(device),
    }


def import_inductor() -> None:
    """With what it would import or work out only later, and so once in every fork."""
    _import_each(["torch._inductor.compile_fx", "torch._inductor.codegen.triton"])
    _import_each(["sympy.physics.units", "sympy.tensor.tensor"])  # for its first `simplify`
    for key in ("torch._inductor.codecache:torch_key", "triton.runtime.cache:triton_key"):
        with suppress(Exception):  # digests of all of torch and Triton, for their caches' keys
            pkgutil.resolve_name(key)()


def _import_each(modules: list[str]) -> None:
    for name in dict.fromkeys(modules):
        with suppress(Exception):  # the worker that needs it will fail with the same error
            importlib.import_module(name)


def warm_up(job: Job) -> None:
    """Import, in the parent, what every worker would otherwise import for itself.

    No model runs here, and no device is opened: neither would survive a fork intact. So the
    package of a recorded call, which might open one, is imported only where none is in sight.
    """
    libraries = {
        "torchvision": "torchvision.models",
        "timm": "timm",
        "transformers": "transformers.modeling_utils",
    }
    _import_each([libraries[each.source] for each in job.models if each.source in libraries])
    watched = [each.config["module"] for each in job.models if each.source == RECORDED]
    if watched and job.settings.device == "cpu":
        with sparing_files():
            _import_each(list(filter(None, watched)))
    if job.settings.uses_inductor:
        import_inductor()
    with suppress(Exception):
        _import_for(job)
    if job.settings.device != "cpu":
        return
    # Dynamo and Inductor build their tables, and probe the C++ compiler, on first use.
    backend = job.settings.backend
    if job.settings.uses_inductor:
        backend = "inductor"
    elif backend not in ("eager", *EXPORTERS):
        backend = "aot_eager"
    # No cached graph may be used: its key omits the instruction set that its code was written for.
    uncached = torch._inductor.config.patch(compile_threads=1, fx_graph_cache=False)
    with suppress(Exception), uncached:
        _compile_tiny(replace(job.settings, backend=backend, backend_options={}, mode="inference"))
