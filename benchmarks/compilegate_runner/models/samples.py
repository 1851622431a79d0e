"""The samples of ops and of ``torch.nn`` modules that ship in torch's wheel, for its own tests."""

from __future__ import annotations

import copy
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .. import devices
from ..nests import tensors_in
from ..protocol import Model, Settings
from ..records import ModelFailure, Status
from ..references import UnknownName
from .arguments import with_other_values
from .functions import as_module
from .subject import Inputs, Subject

MOST_SAMPLES = 12  # unless it takes more to have each keyword argument with each of its values
_TESTING = "torch.testing._internal"
_OTHER_DTYPES = (torch.int64, torch.complex64, torch.bool)


@dataclass(frozen=True)
class Sample:
    """``simpler`` gives those that lack one of its parts, and ``recipe`` names the parts."""

    number: int
    callee: Callable[..., Any]
    inputs: Inputs
    dynamic: bool = False
    recipe: str = ""
    simpler: Callable[[], Iterator[Sample]] = lambda: iter(())

    @property
    def key(self) -> str:
        return f"sample_{self.number}"

    @property
    def tensors(self) -> list[Tensor]:
        values = pytree.tree_leaves((self.inputs.args, dict(self.inputs.kwargs)))
        return [value for value in values if isinstance(value, Tensor)]

    @property
    def is_slight(self) -> bool:
        """Too small to show what an argument does."""
        return not self.tensors or self.tensors[0].numel() < 2


class _Together(nn.Module):
    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.callees = nn.ModuleDict({one.key: as_module(one.callee) for one in samples})

    def forward(self, **calls: Any) -> dict[str, Any]:
        return {key: self.callees[key](*args, **kwargs) for key, (args, kwargs) in calls.items()}


def subject_of(samples: Sequence[Sample]) -> Subject:
    if len(samples) == 1:
        sizes = [len(tensor) for tensor in samples[0].tensors[:1] if tensor.dim()]
        return Subject(as_module(samples[0].callee), samples[0].inputs, sizes[0] if sizes else 1)
    calls = {one.key: (one.inputs.args, dict(one.inputs.kwargs)) for one in samples}
    return Subject(_Together(samples), Inputs((), calls), 1)


def example_among(samples: Sequence[Sample]) -> Sample:
    """The first with a batch of real data."""
    return next((s for s in samples if not s.is_slight and s.tensors[0].dim() > 1), samples[0])


@functools.cache
def table(source: str) -> dict[str, Any]:
    """Of ops or of modules. The import would open a GPU, after which no fork could use one."""
    with ExitStack() as hidden:
        if not torch.cuda.is_initialized():
            hidden.enter_context(mock.patch.object(torch.cuda, "is_available", lambda: False))
            hidden.enter_context(mock.patch.dict(os.environ, NUMBA_DISABLE_CUDA="1"))
        ops = importlib.import_module(f"{_TESTING}.common_methods_invocations")
        modules = importlib.import_module(f"{_TESTING}.common_modules")
    # The import locks torch.backends' switches, as PyTorch's tests want them.
    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
    vars(ops)["wrapper_set_seed"] = _unseeded  # every run is seeded, and dynamo cannot trace this
    if source == "sample":
        return {info.module_cls.__name__: info for info in modules.module_db}
    return {info.full_name: info for info in ops.op_db}


def _unseeded(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


def of_module(model: Model, settings: Settings) -> list[Sample]:
    """In float32 on the CPU. The keys of ``config`` go to the module's constructor."""
    infos = table(model.source)
    if model.target not in infos:
        raise UnknownName("module with samples", model.target, list(infos))
    info, training = infos[model.target], settings.training
    own = {key: value for key, value in model.config.items() if key != "sample"}
    devices.reseed()
    made = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=training, training=training
    )
    samples = []
    for number, one in enumerate(one for one in made if one.forward_input is not None):
        built, given = one.constructor_input, one.forward_input
        module = info.module_cls(*built.args, **{**built.kwargs, **own})
        if getattr(info, "is_lazy", False):
            module(*given.args, **given.kwargs)
        named = {**dict(enumerate(built.args)), **built.kwargs, **given.kwargs}
        samples.append((Sample(number, module, Inputs(tuple(given.args), given.kwargs)), named))
    return _capped(samples, model)


def of_op(model: Model, settings: Settings, *, only_torchs: bool = False) -> list[Sample]:
    """On the run's device, and in its dtype. A float32 run also takes the ops that have none."""
    if (info := table(model.source).get(model.target)) is None:
        raise ModelFailure(Status.NOT_APPLICABLE, f"torch {torch.__version__} has no such op")
    wanted = getattr(torch, settings.dtype.replace("amp", "float32"))
    others = _OTHER_DTYPES if settings.dtype == "float32" else ()
    supported = info.supported_dtypes(settings.device) | info.supported_dtypes("cpu")
    dtype = next((dtype for dtype in (wanted, *others) if dtype in supported), None)
    if dtype is None:
        raise ModelFailure(Status.NOT_APPLICABLE, f"it does not take {settings.dtype}")
    if settings.training and not (
        info.supports_autograd and dtype not in (torch.int64, torch.bool)
    ):
        raise ModelFailure(Status.NOT_APPLICABLE, "it has no gradient")
    devices.reseed()
    samples, given = [], list(info.sample_inputs(settings.device, dtype, settings.training))
    given += [] if only_torchs else list(with_other_values(info, given, dtype))
    for number, one in enumerate(given):
        callee = _promise_of(info, one.output_process_fn_grad if settings.training else None)
        call = Inputs(*_with_own_tensors(((one.input, *one.args), dict(one.kwargs))))
        samples.append((Sample(number, callee, call), {**dict(enumerate(one.args)), **one.kwargs}))
    return _capped(samples, model)


def of_op_alone(model: Model, settings: Settings) -> list[Sample]:
    """AOTAutograd makes a returned view of an input itself, so a backend must compute from it."""
    return [
        replace(one, callee=_with_copies(one.callee)) if _gives_a_view(one) else one
        for one in of_op(model, settings)
    ]


def _gives_a_view(sample: Sample) -> bool:
    args, kwargs = _with_own_tensors((sample.inputs.args, dict(sample.inputs.kwargs)))
    with suppress(Exception):
        made = tensors_in(sample.callee(*args, **kwargs)).values()
        return any(one._base is given for one in made for given in tensors_in(args).values())
    return False


def _with_copies(callee: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        views = callee(*args, **kwargs)
        return views, [view.clone() for view in ([views] if isinstance(views, Tensor) else views)]

    return call


def _with_own_tensors(call: Any) -> Any:
    """Samples may share a tensor, and so its gradient and whatever is written to it."""
    copies: dict[int, Any] = {}

    def own(tensor: Tensor) -> Tensor:
        plain = tensor.detach()
        plain = copy.deepcopy(plain, copies) if tensor.layout is torch.strided else plain.clone()
        return plain.requires_grad_(tensor.requires_grad)

    return pytree.tree_map_only(Tensor, own, call)


def _promise_of(info: Any, differentiable_part: Callable[[Any], Any] | None) -> Callable[..., Any]:
    op = info.op

    def call(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        return differentiable_part(result) if differentiable_part else result

    def with_undefined_values(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        return torch.ones_like(result), result.stride() if "strided" in info.name else ()

    return with_undefined_values if "empty" in info.name else call


def _capped(samples: Sequence[tuple[Sample, dict[Any, Any]]], model: Model) -> list[Sample]:
    """Each keyword's every value comes first, and then whatever differs most from the rest.

    Samples that the model names by number are given whatever the cap.
    """
    if (numbers := _asked_for(model)) and model.source != "fused":
        return [one for one, _ in samples if one.number in numbers]
    traits = {one.number: _traits(one, arguments) for one, arguments in samples}
    waiting = [one for one, _ in samples]
    chosen = [example_among(waiting)] if waiting else []
    covered = {trait for one in chosen for trait in traits[one.number]}
    waiting = [one for one in waiting if one is not chosen[0]]

    def gain(sample: Sample) -> tuple[Any, ...]:
        new = traits[sample.number] - covered
        keywords = sum(isinstance(key, str) for key, _ in new)
        return bool(keywords), bool(new), not sample.is_slight, keywords, len(new)

    while waiting:
        best = max(waiting, key=gain)
        if len(chosen) >= MOST_SAMPLES and not gain(best)[0]:
            break
        waiting = [one for one in waiting if one is not best]
        chosen.append(best)
        covered |= traits[best.number]
    return sorted(chosen, key=lambda one: one.number)


def _asked_for(model: Model) -> Sequence[int]:
    return model.samples or ([model.config["sample"]] if "sample" in model.config else [])


def _traits(sample: Sample, arguments: dict[Any, Any]) -> set[tuple[Any, ...]]:
    def spelt(value: Any) -> str:
        is_plain = not (callable(value) or isinstance(value, Tensor))
        return repr(value) if is_plain else type(value).__name__

    given = {(key, *map(spelt, pytree.tree_leaves(value))) for key, value in arguments.items()}
    shapes = [(tensor.dim(), tensor.numel() == 0) for tensor in sample.tensors]
    return {(key, tuple(value)) for key, *value in given} | {(None, tuple(shapes))}


def on_request(
    samples: Sequence[Sample], model: Model, settings: Settings
) -> tuple[Subject, Settings]:
    """Those that the model names, or else one that stands for them all."""
    if (numbers := _asked_for(model)) and not samples:
        raise LookupError(f"torch has no sample {numbers[0]} of {model.target}")
    if not samples:
        raise ModelFailure(Status.NOT_APPLICABLE, "torch has no sample of it for this device")
    chosen = samples if numbers else [example_among(samples)]
    return subject_of(chosen), replace(settings, dynamic="all") if chosen[0].dynamic else settings
