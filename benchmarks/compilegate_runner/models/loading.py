"""From a suite's row to a model that is ready to run: on its device, in its dtype and mode."""

from __future__ import annotations

import importlib
import sys
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import torch

from .. import devices
from ..nests import map_tensors
from ..protocol import OWN_DTYPES, RECORDED, SAMPLED, Job, Model, Settings, checkout_models
from ..references import resolve
from ..state.lending import State
from ..tensors import is_real, through_storage
from . import company, libraries, samples, weights
from .cases import subject_of
from .functions import as_module
from .recorded import from_recording
from .subject import Inputs, Subject

_LIBRARIES = MappingProxyType(
    {
        "torchvision": libraries.from_torchvision,
        "timm": libraries.from_timm,
        "transformers": libraries.from_transformers,
        "torchtext": libraries.from_torchtext,
    }
)
_SAMPLES = MappingProxyType(
    {"sample": samples.of_module, "op": samples.of_op_alone, "fused": company.of_fused}
)


def load(model: Model, settings: Settings, job: Job) -> tuple[Subject, Settings]:
    """The model, and the settings with the dtype that it really runs in."""
    devices.reseed()
    if model.source == RECORDED:
        subject, settings = from_recording(model, settings)
        return set_mode(subject, None, model), settings
    batch_size = _batch_size(model, settings)
    if settings.timed and model.perf_tokens:
        model = replace(model, tokens=model.perf_tokens)
    if model.source == "checkout":
        subject = _from_checkout(model, settings, job.checkout, batch_size)
        if batch_size is None and _too_small(subject.batch_size, model, settings):
            subject = _from_checkout(model, settings, job.checkout, 2)
    elif model.origin == "user":
        subject = _from_user(model)
    elif model.source in SAMPLED:
        subject, settings = samples.on_request(samples_of(model, settings), model, settings)
    else:
        with weights.TiledRandom():
            subject = _LIBRARIES[model.source](model, batch_size or 4, settings.pretrained)
    return placed(subject, model, settings)


def samples_of(model: Model, settings: Settings) -> list[samples.Sample]:
    return _SAMPLES[model.source](model, settings)


def placed(subject: Subject, model: Model, settings: Settings) -> tuple[Subject, Settings]:
    """On its device, in its dtype and mode."""
    if model.source in ("op", "fused"):  # torch has made their samples so
        return subject, settings
    seeded = model.origin != "user" and not settings.pretrained
    if seeded:
        weights.enliven(subject.module)
    wide = torch.float64 if settings.dtype == "float64" else torch.float32
    own = model.origin == "user" and settings.keep_dtypes and not model.dtype
    if own and subject.float_types() - {torch.float32}:
        settings = replace(settings, dtype=OWN_DTYPES)
    subject = _cast(subject, settings.device, None if own else wide)
    subject = set_mode(subject, settings.training, model)
    if settings.training:
        subject = with_something_to_train(subject, model)
    if seeded and not settings.training:
        weights.calibrate(subject)
    if settings.dtype in ("bfloat16", "float16"):
        subject = _cast(subject, settings.device, getattr(torch, settings.dtype))
    if settings.channels_last:
        subject = _channels_last(subject)
    loss, script = (resolve(name) if name else None for name in (model.loss, model.script))
    return replace(subject, loss=loss, script=script), settings


def _batch_size(model: Model, settings: Settings) -> int | None:
    usual = model.batch_size
    if settings.task == "performance":
        usual = (settings.training and model.perf_training_batch_size) or model.perf_batch_size
    size = model.forced_batch_size or settings.batch_size or usual
    return 2 if _too_small(size, model, settings) else size


def _too_small(size: int | None, model: Model, settings: Settings) -> bool:
    """Dynamo specialises a dimension of one, and a batch of one has no part to compare with."""
    varied = bool(settings.dynamic) or settings.batch_invariant
    return size == 1 and varied and not model.fixed_batch


def _from_checkout(
    model: Model, settings: Settings, checkout: str, batch_size: int | None
) -> Subject:
    sys.path.insert(0, checkout)
    folder = checkout_models(Path(checkout))[model.target]
    package = importlib.import_module(f"torchbenchmark.{folder.parent.name}.{folder.name}")
    benchmark = package.Model(
        test="train" if settings.training or model.training_variant else "eval",
        device=settings.device,
        batch_size=batch_size if getattr(package.Model, "ALLOW_CUSTOMIZE_BSIZE", True) else None,
        extra_args=[],
    )
    module, inputs = benchmark.get_module()
    torch.set_default_device(None)  # some models leave theirs behind
    return Subject(as_module(module), Inputs.of(inputs), benchmark.batch_size)


def _from_user(model: Model) -> Subject:
    made = resolve(model.target)()
    if model.source == "class":
        made = (made, made.get_example_inputs())
    return subject_of(made, model.target, has_script=bool(model.script))


def _cast(subject: Subject, device: str, dtype: torch.dtype | None) -> Subject:
    def move(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, dtype if is_real(tensor) else tensor.dtype)

    module = subject.module._apply(move)  # unlike Module.to, this leaves complex tensors whole
    inputs, *more = map_tensors(subject.examples, through_storage(move))
    return replace(subject, module=module, inputs=inputs, more_inputs=tuple(more))


def _channels_last(subject: Subject) -> Subject:
    def relaid(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() != 4:
            return tensor
        values = tensor.detach().contiguous(memory_format=torch.channels_last)
        return values.requires_grad_(tensor.requires_grad)

    inputs, *more = map_tensors(subject.examples, relaid)
    module = subject.module._apply(lambda tensor: relaid(tensor.detach()))
    return replace(subject, module=module, inputs=inputs, more_inputs=tuple(more))


def set_mode(subject: Subject, training: bool | None, model: Model) -> Subject:
    # The dropout of a transformers model was switched off in its config, before it was built.
    usual = 0.1 if model.source == "transformers" else 0.0
    return replace(subject, training=training, dropout=False, usual_dropout=usual)


def with_something_to_train(subject: Subject, model: Model) -> Subject:
    """If nothing requires a gradient, then every real input does."""
    owners = list(State.of(subject).tensors().values())
    if model.source in ("sample", "call", RECORDED):  # these say what needs one
        owners += [tensor for case in subject.examples for tensor in case.tensors().values()]
    return subject if any(tensor.requires_grad for tensor in owners) else with_live_inputs(subject)


def with_live_inputs(subject: Subject) -> Subject:
    copy = through_storage(torch.clone)

    def live(tensor: torch.Tensor) -> torch.Tensor:
        return copy(tensor).requires_grad_(is_real(tensor) or tensor.is_complex())

    inputs, *more = map_tensors(subject.examples, live)
    return replace(subject, inputs=inputs, more_inputs=tuple(more), made_live=True)
