"""A probe that judges a model layer by layer, where rounding errors have no room to pile up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..compiling import Compiled
from ..failures import failing_as
from ..judging.eager import Call
from ..judging.judge import Judge
from ..judging.observation import Observation
from ..judging.trial import Trial
from ..models.subject import Inputs, Subject
from ..protocol import EXPORTERS
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import is_narrow, is_plain, is_real
from .blocks import Block, as_one, called_blocks, groups_of, materialise
from .doubts import Doubts
from .lab import REFUSALS, Lab, Probe, Variant, Variants, make_room, many_recompiles
from .taps import Taps

_MOST_FRAMES = 100  # well within the recompile limit, past which eager would run


@dataclass
class _Shared:
    """What all the blocks of one model use. ``groups`` are those that are yet to be tried."""

    groups: dict[Block, list[Block]] = field(default_factory=dict)
    passed: set[Block] = field(default_factory=set)
    taps: Taps = field(default_factory=Taps)
    compiled: Compiled | None = None


@dataclass(frozen=True, kw_only=True)
class _OfABlock(Variant):
    block: Block
    shared: _Shared


class Layers(Probe):
    """Each block is compiled whole. Its references restart at every layer, from its own values."""

    def variants(self, lab: Lab) -> Variants:
        whole, shared = lab.trial, _Shared()
        if not self.thorough and not is_narrow(whole.precision):
            return  # in 32 bits, the check of the whole model sees as much
        blocks, settings = called_blocks(whole, lab.example), whole.settings
        if not settings.training:  # where a gradient's bound would depend on its neighbours
            holds_weights = settings.freezing or settings.backend in EXPORTERS
            groups = groups_of(blocks, share_graphs=not holds_weights)
            shared.groups = {group[0]: group for group in groups if len(group) > 1}
        with whole.lent():
            for block in blocks:
                materialise(whole, block)
            for block in blocks:
                name = f"block {block.path or '(the model)'}"
                yield _OfABlock(name, (block.inputs,), True, block=block, shared=shared)

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        assert isinstance(variant, _OfABlock)
        block, shared = variant.block, variant.shared
        if (group := shared.groups.pop(block, None)) and _pass_together(lab, shared, group):
            shared.passed.update(group)
        if block in shared.passed:
            return Record(variant.name, Status.PASS)
        lab.announce(variant.name)
        make_room(block.elements)
        trial = _trial(lab.trial, shared.taps, block)
        doubts = Doubts(lambda other: _check(lab, shared, other, block.path))
        record = doubts.compare(trial)
        return doubts.of_a_block(record, trial) if record and record.causes else record


def _pass_together(lab: Lab, shared: _Shared, group: list[Block]) -> bool:
    """Most of a small block's compile is fixed cost. A group only ever vouches for its blocks.

    It does not if one of them has cost the others their graph or their fp64 reference.
    """
    lab.announce(f"{len(group)} blocks from {group[0].path} to {group[-1].path}")
    record = _check(lab, shared, _trial(lab.trial, shared.taps, as_one(group)), "")
    if not (record and record.status is Status.PASS and shared.compiled):
        return False
    counts = shared.compiled.counters()
    is_whole = not (counts["graph_breaks"] or counts["fallbacks_to_eager"])
    return is_whole and not record.oracle.startswith("eager")


def _check(lab: Lab, shared: _Shared, trial: Trial, path: str) -> Record | None:
    if not _runs_eagerly(trial):
        return None
    # A CUDA graph would be recorded anew for each block's weights, and never replayed.
    with many_recompiles(), torch._inductor.config.patch({"triton.cudagraphs": False}):
        compiled = _compiled(lab, shared, trial)
        try:
            with failing_as(Status.FAIL_TO_RUN):
                seen = trial.observe(tapped := _Tapped(compiled))
            restarted = replace(trial.batches[0], args=(tapped.values, *trial.batches[0].args[1:]))
            with failing_as(Status.INFRA_ERROR):
                judge = Judge(trial.of([restarted]))
                _cast_as_in_eager(seen, judge.eager, trial.precision)
                record = judge.compare(seen)
        except ModelFailure as failure:
            # The whole model was exported, but its parts may pass each other more than data.
            is_dropped = compiled.awaits_export or failure.status in REFUSALS
            return None if is_dropped else failure.record(path)
    return replace(record, causes=tuple(_named(record, tapped.values, trial, path)))


def _cast_as_in_eager(seen: Observation, eager: Observation, precision: torch.dtype) -> None:
    """No caller sees a dtype between layers. Rounding early to the run's own is no error either."""
    for key, got in seen.outputs.items():
        wanted = eager.outputs.get(key)
        if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)):
            continue
        if got.dtype != wanted.dtype and is_real(got) and is_real(wanted):
            seen.outputs[key] = cast = got.to(wanted.dtype)
            if got.dtype is precision and is_plain(got) and got.shape == wanted.shape:
                limits = torch.finfo(precision)
                is_rounded = cast.isclose(wanted, limits.eps, limits.eps * limits.tiny)
                seen.outputs[key] = wanted.where(is_rounded, cast)


def _trial(whole: Trial, taps: Taps, block: Block) -> Trial:
    inputs = replace(block.inputs, args=({}, *block.inputs.args))
    subject = Subject(taps.open(block.module), inputs, whole.subject.batch_size)
    trial = Trial(subject, whole.model, replace(whole.settings, dynamic="", iterations=1))
    trial.roundings = 0.5  # a whole model reorders much, but one layer rounds only once
    return trial


def _runs_eagerly(trial: Trial) -> bool:
    try:
        trial.observe()
    except Exception:
        return False
    return True


def _compiled(lab: Lab, shared: _Shared, trial: Trial) -> Compiled:
    exports = trial.settings.backend in EXPORTERS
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
