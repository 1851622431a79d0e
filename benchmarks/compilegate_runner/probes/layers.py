"""A probe that judges a model layer by layer, where rounding errors have no room to pile up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..compiling import Compiled
from ..failures import failing_as
from ..judging.eager import Call, Eager
from ..judging.judge import Judge
from ..judging.trial import Trial
from ..models.subject import Inputs, Subject, member_of
from ..nests import map_tensors
from ..protocol import EXPORTERS
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import is_narrow, through_storage
from .lab import REFUSALS, Lab, Probe, Variant, Variants, many_recompiles, widened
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

    def variants(self, lab: Lab) -> Variants:
        whole, shared = lab.trial, _Shared()
        if not self.thorough and not is_narrow(whole.precision):
            return  # in 32 bits, the check of the whole model sees as much
        calls = _calls_of_blocks(whole, lab.example)
        with whole.lent():
            for path, block, inputs in calls:
                trial = _trial(whole, shared.taps.open(block), inputs)
                yield _Block(f"block {path or '(the model)'}", (inputs,), True, trial, path, shared)

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        assert isinstance(variant, _Block) and variant.trial is not None
        record = _check(lab, variant, variant.trial)
        if record and record.status is Status.NO_SIGNAL:
            wider = _check(lab, variant, widened(variant.trial))
            return wider if wider and wider.status is not Status.FAIL_TO_RUN else record
        return record


def _check(lab: Lab, block: _Block, trial: Trial) -> Record | None:
    if not _runs_eagerly(trial):
        return None
    # A CUDA graph would be recorded anew for each block's weights, and never replayed.
    with many_recompiles(), torch._inductor.config.patch({"triton.cudagraphs": False}):
        try:
            with failing_as(Status.FAIL_TO_RUN):
                seen = trial.observe(tapped := _Tapped(_compiled(lab, block, trial)))
            restarted = replace(trial.batches[0], args=(tapped.values, *trial.batches[0].args[1:]))
            with failing_as(Status.INFRA_ERROR):
                record = Judge(trial.of([restarted])).compare(seen)
        except ModelFailure as failure:
            return None if failure.status in REFUSALS else failure.record(block.name)
    return replace(record, causes=tuple(_named(record, tapped.values, trial, block.path)))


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
    module, calls = member_of(trial.subject.module, example), dict[str, Inputs]()

    def keep(path: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        if path not in calls:
            flat = map_tensors((args, kwargs), through_storage(torch.clone))
            calls[path] = Inputs(*flat)

    with trial.lent(), ExitStack() as hooks, (eager := Eager()).running():
        for path, block in blocks_of(module):
            if not isinstance(block, torch.jit.ScriptModule):  # which dynamo does not compile
                hook = block.register_forward_pre_hook(partial(keep, path), with_kwargs=True)
                hooks.enter_context(hook)
        inputs = trial.fresh_inputs(example)
        with trial.context():
            eager(module, inputs)
    return [(path, module.get_submodule(path), inputs) for path, inputs in calls.items()]


def _trial(whole: Trial, opened: nn.Module, inputs: Inputs) -> Trial:
    subject = Subject(opened, replace(inputs, args=({}, *inputs.args)), whole.subject.batch_size)
    trial = Trial(subject, whole.model, replace(whole.settings, dynamic="", iterations=1))
    trial.roundings = 0.5  # a whole model reorders much, but one layer rounds only once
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
    if shared.compiled is None or exports or shared.compiled.evidence.frames() > _MOST_FRAMES:
        lab.forget()
        static = replace(trial.settings, dynamic="never", cudagraphs=False)
        shared.compiled = lab.compiler(Trial(trial.subject, trial.model, static))
    return shared.compiled


class _Tapped(Call):
    """Keeps what each layer was given and gave in the compiled run."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self.values: dict[str, Tensor] = {}

    def running(self) -> AbstractContextManager[object]:
        return self._compiled.running()

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        output = self._compiled(module, inputs)
        self.values.update({name: value.detach().clone() for name, value in output[0].items()})
        return output


def _named(record: Record, tapped: dict[str, Tensor], trial: Trial, block: str) -> Iterator[Cause]:
    """Each cause, with the layer that it belongs to as its place."""

    def whole(path: str) -> str:
        return ".".join(filter(None, [block, path]))

    names = {}
    for name in tapped:
        path, _, side = name.rpartition(":")
        names["output", f"output[0][{name!r}]"] = whole(path), f"the {side} of layer {whole(path)}"
    for name, _ in trial.subject.module.get_submodule("block").named_parameters():
        layer = whole(name.rpartition(".")[0])
        names["gradient", f"block.{name}"] = layer, f"gradient of {whole(name)}"
    for cause in record.causes:
        place, tensor = names.get((cause.role, cause.path), (block, cause.tensor))
        yield replace(
            cause, place=place, tensor=tensor, text=cause.text.replace(cause.tensor, tensor, 1)
        )
