"""Plant each numeric fault in one model, and judge them all against the same reference runs."""

from __future__ import annotations

import random
import traceback
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from compilegate_runner.compiling import Compiler
from compilegate_runner.failures import failing_as
from compilegate_runner.judging.bounds import finite, relative_floor
from compilegate_runner.judging.judge import Judge
from compilegate_runner.judging.observation import Observation
from compilegate_runner.judging.trial import Trial
from compilegate_runner.probes.running import run_probes
from compilegate_runner.probes.taps import layers_of
from compilegate_runner.protocol import OWN_DTYPES, SEED
from compilegate_runner.records import ModelFailure, Record, Status
from compilegate_runner.tasks import accuracy
from compilegate_runner.tensors import same_bits

from . import faults

_FORWARD = ("output_off_1_percent", "op_dropped", "op_replaced", "tail_lost", "one_nan")
_BACKWARD = (
    "gradients_zeroed",
    "one_gradient_zeroed",
    "one_gradient_doubled",
    "one_gradient_lost",
    "one_gradient_row_lost",
)
_LAYER_ERROR = 0.03
_LADDER = (0.0001, 0.001, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1.0)


def run(trial: Trial, compiler: Compiler) -> Record:
    """The status is that of the sound backends; the faults' fates are in the measurements."""
    if "layers" in trial.model.thorough:
        return _one_layer_off(trial)
    judge = Judge(trial)
    switchboard = faults.Switchboard()
    compiled = Compiler(switchboard)(trial)

    def observe(fault: faults.Fault) -> Observation:
        switchboard.fault = fault
        with failing_as(Status.FAIL_TO_RUN):
            return trial.observe(compiled)

    def fate(fault: faults.Fault) -> str:
        try:
            seen = observe(fault)
        except ModelFailure as failure:  # the model itself choked on the damage, which is red too
            if failure.status is not Status.FAIL_TO_RUN:
                raise
            traceback.print_exception(failure)
            return "caught"
        if is_same(seen, sound):
            return "no effect"
        if accuracy.rule(judge, seen, compiled).status is Status.FAIL_ACCURACY:
            return "caught"
        found["uncaught_changes"].append(change := _largest_change(seen, sound))
        return "rounding" if change < relative_floor(torch.float32) else "missed"

    found: dict[str, Any] = {"uncaught_changes": []}
    sound = observe(faults.Fault())
    if trial.settings.dtype in ("float32", "float64", OWN_DTYPES):
        names = _FORWARD + (_BACKWARD if trial.settings.training else ())
        found["faults"] = {name: fate(getattr(faults, name)) for name in names}
    else:
        errors = (error for error in _LADDER if fate(faults.scaled_by(error)) == "caught")
        found["smallest_error_caught"] = next(errors, None)
    # Judged last: had a fault left a trace, every later one would have seemed to be caught.
    rulings = {"eager": accuracy.rule(judge, observe(faults.Fault()), compiled)}

    other = compiler(trial)
    with failing_as(Status.FAIL_TO_RUN):
        rulings[trial.settings.backend] = accuracy.rule(judge, trial.observe(other), other)
    if rulings[trial.settings.backend].status is Status.FAIL_ACCURACY:  # which may be excused
        rulings[trial.settings.backend] = accuracy.run(trial, compiler)
    found["sound"] = {name: str(ruling.status) for name, ruling in rulings.items()}
    worst = max(rulings.values(), key=lambda ruling: ruling.status is not Status.PASS)
    return replace(worst, counters=other.counters(), measurements=found)


def _one_layer_off(trial: Trial) -> Record:
    """A layer is drawn from those that the model calls, and its output made a little too large."""
    called = list[str]()
    with ExitStack() as hooks, trial.lent():
        for path, layer in layers_of(trial.subject.module):
            if isinstance(getattr(layer, "weight", None), torch.Tensor):
                hook = layer.register_forward_hook(lambda *_, path=path: called.append(path))
                hooks.enter_context(hook)
        trial.call_eagerly(trial.subject.module, trial.subject.inputs)
    chosen = random.Random(f"{SEED} {trial.model.name}").choice(list(dict.fromkeys(called)))
    weight = trial.subject.module.get_submodule(chosen).get_parameter("weight").detach()
    compiler = Compiler(faults.one_layer_scaled(weight, _LAYER_ERROR))
    trial.model = replace(trial.model, probes=("layers",), thorough=("layers",))
    (probe,) = run_probes(trial, Record("", Status.PASS), compiler).probes
    if probe.status not in (Status.PASS, Status.FAIL_ACCURACY):
        return replace(probe, name=trial.model.name)
    named = chosen in (cause.place for cause in probe.causes)
    fate = "caught" if named else "misnamed" if probe.causes else "missed"
    return Record(trial.model.name, Status.PASS, measurements={"layer": chosen, "fate": fate})


def is_same(left: Observation, right: Observation) -> bool:
    ours, theirs = left.values(), right.values()
    return ours.keys() == theirs.keys() and all(same_bits(ours[key], theirs[key]) for key in ours)


def _largest_change(seen: Observation, sound: Observation) -> float:
    """The greatest change of any output or gradient, relative to its size."""
    changes, values = [0.0], seen.values()
    for name, before in {**sound.outputs, **sound.gradients}.items():
        if isinstance(before, torch.Tensor):
            difference = finite(values.get(name, torch.zeros_like(before))) - finite(before)
            changes.append(float(difference.norm() / finite(before).norm().clamp(min=1e-300)))
    return max(changes)
