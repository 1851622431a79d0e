"""The samples of ``torch.nn`` modules that ship in torch's wheel, for its own tests."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from ..protocol import Model, Settings
from ..references import UnknownName
from .subject import Inputs, Subject


def module_infos() -> dict[str, Any]:
    database = importlib.import_module("torch.testing._internal.common_modules").module_db
    # That import locks torch.backends' switches, as PyTorch's tests want them.
    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
    return {info.module_cls.__name__: info for info in database}


def from_sample(model: Model, settings: Settings) -> Subject:
    """The first sample with a batch of real data, unless ``config`` names a ``sample``.

    The other keys of ``config`` go to the module's constructor.
    """
    infos = module_infos()
    if model.target not in infos:
        raise UnknownName("module with samples", model.target, list(infos))
    info, training = infos[model.target], settings.training
    samples = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=training, training=training
    )
    cases = [
        (each.constructor_input, Inputs(tuple(each.forward_input.args), each.forward_input.kwargs))
        for each in samples
        if each.forward_input is not None
    ]
    batched = (case for case in cases if _first(case[1]).dim() > 1 and _first(case[1]).numel() > 1)
    made, inputs = (
        cases[model.config["sample"]] if "sample" in model.config else next(batched, cases[0])
    )
    own = {key: value for key, value in model.config.items() if key != "sample"}
    module = info.module_cls(*made.args, **{**made.kwargs, **own})
    if getattr(info, "is_lazy", False):
        module(*inputs.args, **inputs.kwargs)
    return Subject(module, inputs, (*_first(inputs).shape, 1)[0])


def _first(inputs: Inputs) -> torch.Tensor:
    return next(iter(inputs.tensors().values()))
