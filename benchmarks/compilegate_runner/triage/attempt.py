"""Compiling one program, and asking the judge whether it fails as the model did."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .. import devices
from ..compiling import Compiler
from ..failures import cause_of
from ..judging.bounds import finite
from ..judging.judge import Judge
from ..judging.layouts import wrong_layouts
from ..judging.observation import Key, Observation
from ..judging.trial import Trial
from ..models.subject import Inputs, Subject
from ..protocol import Model
from ..records import Cause, ModelFailure, Record, Status
from ..references import resolve
from .program import Aspect, Program, Ref, Symptom
from .script import Script, marked_dims


class _Module(nn.Module):
    def __init__(self, function: Callable[..., Any], weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)
        self.listed = weights  # older dynamos cannot unpack a ParameterList

    def forward(self, *args: Any) -> Any:
        return self.function(*args, *self.listed)


@contextmanager
def trial_of(program: Program, model: Model) -> Iterator[Trial]:
    """The program's script, with its switches set for the meantime."""
    script = Script(program)
    names: dict[str, Any] = {"__name__": __name__, "torch": torch, "data": script.data}
    exec(compile("\n".join([*program.imports, script.definitions]), "<reproducer>", "exec"), names)
    count = sum(not program.is_weight(ref) for ref in program.inputs)
    calls = list(names["examples"]())
    batches = [Inputs(tuple(call[:count]), {}) for call in calls]
    subject = Subject(_Module(names["forward"], calls[-1][count:]), batches[0], 1)
    if loss := names.get("loss"):
        subject = replace(subject, loss=loss)
    row = Model(model.name, "call", "", tolerance=model.tolerance, fixed_batch=True)
    trial = Trial(subject, row, program.settings).of(batches)
    trial.dynamic_dims = {str(index): dim for index, dim in marked_dims(program).items()}
    trial.notes_layouts = True
    with ExitStack() as undo:
        passes = {name: resolve(reference) for name, reference in program.passes.items()}
        for name, value in {**program.switches, **passes}.items():
            owner, _, attribute = name.rpartition(".")
            holder = pkgutil.resolve_name(owner)
            undo.callback(setattr, holder, attribute, getattr(holder, attribute))
            setattr(holder, attribute, value)
        yield trial


def symptom_of(
    program: Program, model: Model, failure: Record, compiler: Compiler, ready: Callable[[], None]
) -> Symptom | None:
    """None if it does not fail in that way. Another exception of the compiler's is passed on.

    ``ready`` is called once eager has run the program.
    """
    with trial_of(program, model) as trial:
        if failure.status is Status.LOST_ERROR:
            return _lost_error(trial, compiler, failure.causes[0])
        try:
            judge = Judge(trial)
        except ModelFailure:
            return None
        ready()
        try:
            seen = trial.observe(compiler(trial))
            devices.synchronize(trial.settings.device)
        except Exception as error:
            if cause_of(error).exception != failure.causes[0].exception:
                raise
            return Symptom(Aspect.RUNNING)
        try:
            symptom = _compared(program, judge, seen, failure)
        except ModelFailure:
            return None
    return symptom and replace(symptom, random=judge.eager.drew_random_numbers)


def _lost_error(trial: Trial, compiler: Compiler, cause: Cause) -> Symptom | None:
    def raises(run: Callable[[], object]) -> str:
        try:
            run()
            devices.synchronize(trial.settings.device)
        except Exception as error:
            return cause_of(error).exception
        return ""

    # Compiled first: on a GPU, eager's refusal leaves the device unusable.
    if raises(lambda: trial.observe(compiler(trial))):
        return None
    refusal = raises(trial.observe)
    same = refusal == cause.exception or (refusal and not devices.usable(trial.settings.device))
    return Symptom(Aspect.ERROR) if same else None


def _compared(program: Program, judge: Judge, seen: Observation, failure: Record) -> Symptom | None:
    meanings, eager = _meanings(program), judge.eager
    if failure.status in (Status.FAIL_METADATA, Status.FAIL_ALIASING):
        kind = failure.causes[0].kind
        wrong = [meanings[_which(c)][1] for c in wrong_layouts(seen, eager) if c.kind == kind]
        aspect = Aspect.ALIASING if kind == "aliasing" else Aspect.LAYOUT
        return Symptom(aspect, tuple(wrong)) if wrong else None
    if failure.status is not Status.FAIL_ACCURACY:
        return None
    record = judge.compare(seen)
    causes = [cause for cause in record.causes if _which(cause) in meanings]
    if record.status is Status.FAIL_ACCURACY and causes:
        aspect = meanings[_which(causes[0])][0]
        wrong = [meanings[_which(c)][1] for c in causes if meanings[_which(c)][0] is aspect]
        return Symptom(aspect, tuple(wrong), _tolerance(causes[0], seen, eager, len(program.calls)))
    missing = sorted(
        (k.kind, k.holder, k.path) for k in seen.gradients.keys() ^ eager.gradients.keys()
    )
    missing = [key for key in missing if key in meanings]
    if missing and failure.causes[0].kind == "structure":
        return Symptom(Aspect.MISSING_GRADIENT, (meanings[missing[0]][1],))
    return None


def _which(cause: Cause) -> tuple[str, str, str]:
    return cause.role, cause.holder, cause.path


def _meanings(program: Program) -> Mapping[tuple[str, str, str], tuple[Aspect, Ref]]:
    """What a script can look at, by the role, holder and path that the judge knows it by."""
    meanings = {
        ("output", "", f"output[{at}]"): (Aspect.OUTPUT, ref)
        for at, ref in enumerate(program.outputs)
    }
    weights = [ref for ref in program.inputs if program.is_weight(ref)]
    for at, ref in enumerate(program.inputs):
        place = (
            ("parameter", f"weights.{weights.index(ref)}") if ref in weights else ("input", str(at))
        )
        meanings["state", *place] = meanings["weight", *place] = Aspect.INPUT, ref
        meanings["gradient", *place] = Aspect.GRADIENT, ref
    return meanings


def _tolerance(cause: Cause, seen: Observation, eager: Observation, calls: int) -> float:
    """A round number below the error, which the judge found to be far above rounding."""

    def value(values: Mapping[Key, Any]) -> Any:
        return next((v for k, v in values.items() if (k.name, k.step) == where), None)

    where = (cause.tensor, cause.step)
    got, wanted = value(seen.values()), value(eager.values())
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)) or got.shape != wanted.shape:
        return 0.0
    error = float((finite(got) - finite(wanted)).abs().max()) / (2 if cause.step else 2 * calls)
    if not error or not wanted.is_floating_point():
        return 0.0
    power = 10.0 ** math.floor(math.log10(error))
    return math.floor(error / power) * power
