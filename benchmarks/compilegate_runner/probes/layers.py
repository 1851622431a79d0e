"""A probe that judges a model layer by layer, where rounding errors have no room to pile up."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..compiling import EXPORTERS, Compiled
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.observation import Observation
from ..judging.trial import Trial, call_eagerly
from ..models.subject import Inputs, Subject, member_of
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import map_tensors, through_storage
from .lab import REFUSALS, Lab, Probe, Variant, many_recompiles
from .taps import Taps, layers_of

_MOST_FRAMES = 100  # well within the recompile limit, past which eager would run


@dataclass
class _Shared:
    """What all the blocks of one model use."""

    taps: Taps = field(default_factory=Taps)
    compiled: Compiled | None = None


@dataclass(frozen=True)
class _Block(Variant):
    path: str = ""
    shared: _Shared = field(default_factory=_Shared)


class Layers(Probe):
    """Each block is compiled whole. Its references restart at every layer, from its own values."""

    name = "layers"

    def variants(self, lab: Lab) -> Iterator[Variant]:
        shared = _Shared()
        for path, block, inputs in _calls_of_blocks(lab.trial, lab.example):
            subject = Subject(block, inputs, lab.trial.subject.batch_size)
            yield _Block(f"block {path or '(the model)'}", (inputs,), True, subject, path, shared)

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        assert isinstance(variant, _Block) and variant.subject is not None
        trial = _trial(lab.trial, variant.subject, variant.shared.taps)
        if not _runs_eagerly(trial):
            return None
        # A CUDA graph would be recorded anew for each block's weights, and never replayed.
        with many_recompiles(), torch._inductor.config.patch({"triton.cudagraphs": False}):
            try:
                with failing_as(Status.FAIL_TO_RUN):
                    seen, tapped = _observed(trial, _compiled(lab, variant, trial))
                restarted = replace(trial.batches[0], args=(tapped, *trial.batches[0].args[1:]))
                with failing_as(Status.INFRA_ERROR):
                    record = Judge(trial.of([restarted])).compare(seen)
            except ModelFailure as failure:
                return None if failure.status in REFUSALS else failure.record(variant.name)
        if record.status is Status.NO_SIGNAL:
            return None
        return replace(record, causes=tuple(_named(record, tapped, trial, variant.path)))


def blocks_of(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The largest modules with weights in which no block repeats."""
    if not next(layers_of(module), None):
        return
    is_list = isinstance(module, nn.ModuleList | nn.ModuleDict)
    if not (is_list or any(map(_repeats_blocks, module.modules()))):
        yield path, module
        return
    for name, child in module.named_children():
        yield from blocks_of(child, f"{path}.{name}".lstrip("."))


def _repeats_blocks(module: nn.Module) -> bool:
    blocks = (child for child in module.children() if any(path for path, _ in layers_of(child)))
    listed = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    kinds = Counter(type(child) for child in blocks if listed or type(child) is not nn.Sequential)
    return any(count > 1 for count in kinds.values())


def _calls_of_blocks(trial: Trial, example: Inputs) -> list[tuple[str, nn.Module, Inputs]]:
    """Each block that eager calls, with the inputs of its first call."""
    copied, calls = member_of(trial.fresh_module(), example), dict[str, Inputs]()

    def keep(path: str, args: Any, kwargs: Any) -> None:
        if path not in calls:
            flat = map_tensors((args, kwargs), through_storage(torch.clone))
            calls[path] = Inputs(*flat)

    for path, block in blocks_of(copied):
        block.register_forward_pre_hook(
            lambda _, args, kwargs, path=path: keep(path, args, kwargs), with_kwargs=True
        )
    with trial.context():
        call_eagerly(copied, trial.fresh_inputs(example))
    own = member_of(trial.subject.module, example)
    return [(path, own.get_submodule(path), inputs) for path, inputs in calls.items()]


def _trial(whole: Trial, block: Subject, taps: Taps) -> Trial:
    inputs = replace(block.inputs, args=({}, *block.inputs.args))
    subject = replace(block, module=taps.open(copy.deepcopy(block.module)), inputs=inputs)
    epsilon = torch.finfo(whole.precision).eps
    # The usual floor allows for a whole model's reordering. One layer rounds only once.
    floor = whole.model.tolerance or (epsilon / 2 if epsilon > 1e-6 else None)
    settings = replace(whole.settings, dynamic="", iterations=1)
    trial = Trial(subject, replace(whole.model, tolerance=floor), settings)
    trial.roundings = 0.5 if epsilon > 1e-6 else 1.0
    return trial


def _runs_eagerly(trial: Trial) -> bool:
    try:
        trial.observe()
    except Exception:
        return False
    return True


def _compiled(lab: Lab, block: _Block, trial: Trial) -> Compiled:
    shared, exports = block.shared, trial.settings.backend in EXPORTERS
    lab.announce(block.name)
    if shared.compiled is None or exports or shared.compiled.frames() > _MOST_FRAMES:
        lab.forget()
        static = replace(trial.settings, dynamic="never", cudagraphs=False)
        shared.compiled = lab.compiler(Trial(trial.subject, trial.model, static))
    return shared.compiled


def _observed(trial: Trial, compiled: Compiled) -> tuple[Observation, dict[str, Tensor]]:
    tapped: dict[str, Tensor] = {}

    def call(module: nn.Module, inputs: Inputs) -> Any:
        output = compiled(module, inputs)
        tapped.update({name: value.detach().clone() for name, value in output[0].items()})
        return output

    return trial.observe(call), tapped


def _named(record: Record, tapped: dict[str, Tensor], trial: Trial, block: str) -> Iterator[Cause]:
    """Each cause, with the layer that it belongs to as its place."""

    def whole(path: str) -> str:
        return ".".join(filter(None, [block, path]))

    names = {}
    for name in tapped:
        path, _, side = name.rpartition(":")
        names[f"output[0][{name!r}]"] = whole(path), f"the {side} of layer {whole(path)}"
    for name, _ in trial.subject.module.get_submodule("block").named_parameters():
        layer = whole(name.rpartition(".")[0])
        names[f"gradient of block.{name}"] = layer, f"gradient of {whole(name)}"
    for cause in record.causes:
        place, tensor = names.get(cause.tensor, (block, cause.tensor))
        yield replace(
            cause, place=place, tensor=tensor, text=cause.text.replace(cause.tensor, tensor, 1)
        )
