"""Compile a model, run it, and judge it against eager."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import torch

from .. import effects
from ..compiling import AsItStands, Compiled, Compiler
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.observation import Observation
from ..judging.scripts import ScriptTrial
from ..judging.signal import first_eager_run
from ..judging.trial import ENLIVENED, Trial
from ..nests import leaves, map_tensors
from ..probes.lab import Lab
from ..probes.running import run_probes
from ..processes.notes import Note
from ..processes.sharing import SharedWork
from ..protocol import SCRIPT
from ..records import ModelFailure, Record, Status
from ..tensors import same_bits
from . import helping

AS_IT_STANDS = "as it compiles itself"


def run(
    trial: Trial,
    compiler: Compiler,
    progress: Callable[[Note], None] = lambda _: None,
    earlier: Record | None = None,
    shared: SharedWork | None = None,
) -> Record:
    """The examples, the script, and then the probes. ``earlier`` is what a crashed worker left."""
    subject, compiled = trial.subject, None
    if earlier:
        record = earlier
    elif subject.has_example:
        record, compiled = _examples(trial, compiler, shared)
    else:
        record = _script(trial, compiler)
    done = {probe.name for probe in record.probes}
    if subject.script and subject.has_example and SCRIPT not in done:
        progress(Note(record, Record(SCRIPT, Status.UNFINISHED)))
        record = record.with_probe(replace(_script(trial, compiler), name=SCRIPT))
        compiled = None
    if not trial.model.has_probes_after(record.without_probes().status):
        return record
    if earlier and subject.has_example:
        first_eager_run(trial)  # which settles how the model is run
    return run_probes(trial, record, compiler, compiled, progress, shared)


def _script(example: Trial, compiler: Compiler) -> Record:
    trial = ScriptTrial(example)
    try:
        judge = Judge(trial)
    except ModelFailure as failure:
        return failure.record(trial.model.name)
    return _as_it_stands(trial, judge, compiler, check(trial, judge, compiler(trial)))


def _examples(
    trial: Trial, compiler: Compiler, shared: SharedWork | None
) -> tuple[Record, Compiled | None]:
    judge = Judge(trial)
    if shared:
        helping.offer(trial, judge.eager, shared)
    compiled = compiler(trial)
    record = check(trial, judge, compiled)
    if shared:
        shared.take(helping.REFERENCE)  # which would now come too late
    lab = Lab(trial, compiler, compiled, lambda _: None)
    record = unless_rounding(lab, judge, compiled, record)
    if record.status is Status.PASS and trial.settings.batch_invariant:
        with trial.lent(), compiled.running():
            record = _check_batch_invariance(trial, compiled, record)
    if trial.enlivened:
        record = replace(record, causes=tuple(replace(c, variant=ENLIVENED) for c in record.causes))
    record = _as_it_stands(trial, judge, compiler, record)
    return record, compiled if lab.calls and not judge.compiles_itself else None


def unless_rounding(lab: Lab, judge: Judge, compiled: Compiled, record: Record) -> Record:
    """The example's failure stands only if further comparisons do not explain it."""
    if not record.causes:
        return record
    return _unless_idle(lab.trial, judge, compiled, judge.unless_blind(lab.reconsider(record)))


def _as_it_stands(trial: Trial, judge: Judge, compiler: Compiler, record: Record) -> Record:
    """Our compile takes in the parts that the model compiles itself, and drops their settings."""
    if not judge.compiles_itself or record.status not in (Status.PASS, Status.NO_GRAPH):
        return record
    compiler.wipe()
    own = AsItStands(trial, compiler)
    try:
        with failing_as(Status.FAIL_TO_RUN):
            seen = trial.observe(own)
        found = rule(judge, seen, own)
    except ModelFailure as failure:
        found = failure.record(record.name)
    if found.status is Status.PASS:
        return record
    causes = tuple(replace(cause, variant=AS_IT_STANDS) for cause in found.causes)
    return replace(record, status=found.status, causes=causes)


def check(trial: Trial, judge: Judge, compiled: Compiled) -> Record:
    generates = trial.settings.uses_inductor
    gathering = effects.gathering(compiled.code.append) if generates else nullcontext()
    try:
        with failing_as(Status.FAIL_TO_RUN), gathering:
            seen = trial.observe(compiled)
    except ModelFailure as failure:
        failed = failure.record(trial.model.name)
        record = replace(compiled.described(), status=failed.status, causes=failed.causes)
    else:
        record = rule(judge, seen, compiled)
    observed = effects.observed(trial.settings, trial.precision, compiled.code)
    record = _unless_idle(trial, judge, compiled, replace(record, effects=observed))
    if trial.settings.dynamic and trial.batches and not trial.dynamic_dims:
        fixed = "its batch size is fixed, or is one, so none was marked and no second one ran"
        record = replace(record, notes=(*record.notes, fixed))
    return record


def _unless_idle(trial: Trial, judge: Judge, compiled: Compiled, record: Record) -> Record:
    passes = record.status is Status.PASS
    if passes and (idle := effects.missing(trial, judge.eager, record.effects, compiled)):
        return record.failing(Status.NO_SIGNAL, f"{' and '.join(idle)} had no effect")
    return record


def rule(judge: Judge, seen: Observation, compiled: Compiled) -> Record:
    """A wrong value matters more than a fall back to eager, and that more than a blind check."""
    record = compiled.described()
    if record.status is Status.NO_GRAPH:
        return record
    with failing_as(Status.INFRA_ERROR):  # an exception here is ours, and says nothing of the model
        ruled = judge.rule(seen)
    record = replace(record, oracle=ruled.oracle, notes=ruled.notes, caveats=ruled.caveats)
    if record.status is Status.PASS or ruled.status is Status.FAIL_ACCURACY:
        return replace(record, status=ruled.status, causes=ruled.causes)
    return record


def _check_batch_invariance(trial: Trial, compiled: Compiled, record: Record) -> Record:
    """A sample's output must not depend, to the bit, on how many others share its batch."""
    module, full = trial.subject.module, trial.subject.batch_size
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
