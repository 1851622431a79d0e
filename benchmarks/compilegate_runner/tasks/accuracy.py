"""Compile a model, run it, and judge it against eager."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Protocol

import torch

from .. import effects
from ..compiling import Compiled, Compiler
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.observation import Observation
from ..judging.scripts import ScriptTrial
from ..judging.trial import Trial
from ..probes.calls import Steps, unless_fell_back
from ..probes.running import run_probes
from ..records import ModelFailure, Record, Status
from ..tensors import leaves, map_tensors, same_bits


class Progress(Protocol):
    """Hears of the record so far, and of the probe and variant that are about to run."""

    def __call__(self, record: Record, probe: str = "", variant: str = "") -> None: ...


def run(
    trial: Trial,
    compiler: Compiler,
    progress: Progress | None = None,
    earlier: Record | None = None,
) -> Record:
    """The script, the examples, and then the probes. ``earlier`` is what a crashed worker left."""
    record, compiled = (earlier, None) if earlier else _script_and_examples(trial, compiler)
    if record.without_probes().status is not Status.PASS:
        return record
    names = [name for name in trial.model.probes if name not in (p.name for p in record.probes)]

    def announce(probe: str, variant: str) -> None:
        if progress:
            progress(record, probe, variant)

    for probe in (
        run_probes(trial, names, compiler, compiled, announce)
        if trial.subject.has_example
        else (Record(name, Status.NOT_APPLICABLE) for name in names)
    ):
        counts_calls = probe.name == Steps.name  # those of a script too
        record = record.with_probe(unless_fell_back(probe, record) if counts_calls else probe)
    return record


def _script_and_examples(trial: Trial, compiler: Compiler) -> tuple[Record, Compiled | None]:
    scripted = None
    if trial.subject.script:
        steps = ScriptTrial(trial.subject, trial.model, trial.settings)
        scripted = check(steps, Judge(steps), compiler(steps), steps.fresh_module())
        if scripted.status is not Status.PASS or not trial.subject.has_example:
            return scripted, None
    judge = Judge(trial)
    compiled, module = compiler(trial), trial.fresh_module()
    record = check(trial, judge, compiled, module)
    if record.status is Status.PASS and trial.settings.batch_invariant:
        record = _check_batch_invariance(trial, compiled, module, record)
    return _together(record, scripted) if scripted else record, compiled


def _together(examples: Record, scripted: Record) -> Record:
    """Budgets and baselines hold for both, so each count is the greater of the two."""
    listed: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(examples, name) + getattr(scripted, name)))
        for name in ("breaks", "failed_guards", "notes", "caveats")
    }
    counters = {
        name: max(count, scripted.counters[name]) for name, count in examples.counters.items()
    }
    return replace(examples, counters=counters, **listed)


def check(trial: Trial, judge: Judge, compiled: Compiled, module: torch.nn.Module) -> Record:
    generates = trial.settings.uses_inductor
    gathering = effects.gathering(compiled.code.append) if generates else nullcontext()
    try:
        with failing_as(Status.FAIL_TO_RUN), gathering:
            seen = trial.observe(compiled, module)
    except ModelFailure as failure:
        record = failure.record(trial.model.name)
    else:
        record = rule(judge, seen, compiled)
    observed = effects.observed(trial.settings, trial.precision, compiled.code)
    caveats = effects.missing(trial.settings, observed) if record.status is Status.PASS else ()
    record = compiled.described(replace(record, effects=observed, caveats=record.caveats + caveats))
    notes = (*record.caveats, *record.notes)
    if trial.settings.dynamic and trial.batches and not trial.dynamic_dims:
        notes += ("its batch size is fixed, or is one, so none was marked and no second one ran",)
    return replace(record, notes=notes)


def rule(judge: Judge, seen: Observation, compiled: Compiled) -> Record:
    if not compiled.counters()["unique_graphs"]:
        cause = "no graph was captured, so nothing compiled was compared"
        return judge.blank.failing(Status.NO_GRAPH, cause)
    with failing_as(Status.INFRA_ERROR):  # an exception here is ours, and says nothing of the model
        return judge.rule(seen)


def _check_batch_invariance(
    trial: Trial, compiled: Compiled, module: torch.nn.Module, record: Record
) -> Record:
    """A sample's output must not depend, to the bit, on how many others share its batch."""
    full = trial.subject.batch_size
    if full < 2 or trial.model.fixed_batch:
        return replace(record, notes=(*record.notes, "it has no smaller batch to compare with"))

    def outputs(size: int) -> dict[str, torch.Tensor]:
        def cut(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[:size].detach() if tensor.shape[:1] == (full,) else tensor.detach()

        inputs = trial.fresh_inputs(map_tensors(trial.subject.inputs, cut))
        with failing_as(Status.FAIL_TO_RUN), trial.context():
            named = leaves(compiled(module, inputs), "output")
            return {
                name: leaf.detach().clone()
                for name, leaf in named
                if isinstance(leaf, torch.Tensor) and leaf.shape[:1] == (size,)
            }

    module.eval()  # batch statistics depend on the batch by design
    whole, size = outputs(full), full // 2
    while size:
        parts = {name: part for name, part in outputs(size).items() if name in whole}
        if not parts:
            cause = "no output has the batch as its first dimension, so none could be compared"
            return record.failing(Status.NO_SIGNAL, cause)
        for name, part in parts.items():
            if not same_bits(part, whole[name][:size]):
                cause = f"{name} changes when the batch shrinks from {full} to {size}"
                record = replace(record, measurements={"batch_size": size})
                return record.failing(Status.FAIL_BATCH_INVARIANCE, cause)
        size //= 2
    return record
