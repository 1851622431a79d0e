"""Whether a comparison could have failed, and finding input values with which it can."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ..failures import failing_as
from ..nests import Opaque
from ..records import ModelFailure, Status
from ..tensors import dense, same_bits
from .batches import WAYS, Way, seeded
from .bounds import Bound
from .eager import Eager
from .observation import Key, Observation
from .trial import Trial

_SPENT_GRAPH = re.compile("through the graph a second time|modified by an inplace operation")
_STUCK = "eager refuses other input values, so code that ignores new inputs would pass"


@dataclass(frozen=True)
class FirstRun:
    """``doubt`` says why the steps could not be told apart, if that leaves the check blind."""

    seen: Observation
    compiles_itself: bool
    doubt: str = ""


def first_eager_run(trial: Trial) -> FirstRun:
    """Leaves the trial with the first other values that eager takes, and that show something."""
    if not any(batch.made == "other values" for batch in trial.batches):
        return _run(trial)
    taken: dict[Way, FirstRun] = {}
    for way in WAYS:
        if way is not WAYS[0]:
            trial.vary(way)
        try:
            run = _run(trial)
        except ModelFailure as failure:
            if failure.status is Status.EAGER_1ST_RUN_FAIL and trial.running.made == "other values":
                continue  # these are of our making, so a model that refuses them is not at fault
            raise
        has_inputs = any(example.tensors() for example in trial.subject.examples)
        if not has_inputs or not (blindness(trial, run.seen, {}) or _steps_are_alike(run.seen)):
            return run
        taken[way] = run
    if trial.has_dropout and trial.subject.dropout is False:  # which may be all that it does
        trial.subject = replace(trial.subject, dropout=None)
        trial.vary(WAYS[0])
        return first_eager_run(trial)
    if taken and trial.can_be_enlivened():  # a last layer often starts at zero
        trial.enlivened = True
        trial.vary(WAYS[0])
        return first_eager_run(trial)
    chosen = next(iter(taken), None)
    trial.vary(chosen)
    run = taken[chosen] if chosen else _run(trial)
    # What takes quite other values, and answers as before, does not depend on them.
    return replace(run, doubt=_STUCK) if seeded not in taken and _steps_are_alike(run.seen) else run


def _run(trial: Trial) -> FirstRun:
    """A run that sets a global flag is unlike all later ones, and so is made again."""
    had_flags = bool(trial.state.flags_left_set)
    run = _run_once(trial)
    if had_flags or not trial.state.flags_left_set:
        return run
    try:
        return _run_once(trial)
    except ModelFailure:
        trial.state.stop_keeping_flags()
        return _run_once(trial)


def _run_once(trial: Trial) -> FirstRun:
    started = time.monotonic()
    try:
        with failing_as(Status.EAGER_1ST_RUN_FAIL, Status.EAGER_1ST_RUN_OOM):
            seen = trial.observe(eager := Eager())
        trial.seconds = time.monotonic() - started
        return FirstRun(seen, eager.met_compiled > 0)
    except ModelFailure as failure:
        if refused := _without_gradients(trial, failure):
            trial.unscored |= refused
            return _run_once(trial)
        if _is_spent(failure) and trial.step == 1 and not trial.steps_itself:
            trial.steps_itself = True
            return _run_once(trial)
        if trial.running.made == "larger" and not trial.doubles_batch:
            with suppress(ModelFailure):
                return _with_twice_the_batch(trial)
            grown = ", ".join(trial.dynamic_dims)
            hint = f" (with one more sample in input {grown}; set dynamic_dims if wrong)"
            failure.cause = replace(failure.cause, text=failure.cause.text + hint)
        raise


def _with_twice_the_batch(trial: Trial) -> FirstRun:
    """A model may take its samples in pairs or in groups."""
    refused, trial.doubles_batch = trial.batches[-1], True
    trial.batches[-1] = trial.larger_batch()
    try:
        return _run_once(trial)
    except ModelFailure:
        trial.batches[-1], trial.doubles_batch = refused, False
        raise


def _is_spent(failure: ModelFailure) -> bool:
    return bool(_SPENT_GRAPH.search(str(failure.__cause__)))


def _without_gradients(trial: Trial, failure: ModelFailure) -> set[Key]:
    """What our own loss must leave out, so that the rest can have its gradients compared."""
    if failure.status is not Status.EAGER_1ST_RUN_FAIL or trial.step > 1:
        return set()
    scored = set(trial.scored) if trial.model.origin == "user" else set()
    if kept := {key for key in scored if key.kind != "output"}:
        return kept

    def is_refused(key: Key) -> bool:
        alone = trial.of(trial.batches[:1])
        alone.unscored |= scored - {key}
        with suppress(RuntimeError):
            alone.observe()
            return False
        return True

    in_backward = "not implemented" in failure.cause.text or _is_spent(failure)
    refused = set(filter(is_refused, scored)) if in_backward else set()
    return refused if refused != scored else set()


def blindness(trial: Trial, eager: Observation, bounds: Mapping[Key, Bound]) -> str:
    """Why a wrong result might match this one. With no ``bounds``, a match is to the bit."""

    def live(key: Key, value: Any) -> bool:
        if not isinstance(value, Tensor):
            return isinstance(value, int) and value != 0
        if not value.numel():
            return False
        if key in bounds:
            return bounds[key].can_fail
        return bool(dense(value).nan_to_num(0.0, 0.0, 0.0).any())

    if eager.unowned_weights:
        return (
            f"{eager.unowned_weights} of its weights are kept where they cannot be found, so their "
            "gradients cannot be compared; return an nn.Module that has them"
        )
    for key, value in eager.outputs.items():
        if isinstance(value, Opaque):
            return f"{key} is a {value.kind}, which cannot be seen into; return its tensors instead"
    outputs = {key: value for key, value in eager.outputs.items() if isinstance(value, Tensor)}
    computed = {key: outputs[key] for key in outputs if key not in eager.passed_through}
    numbers = {key: value for key, value in eager.outputs.items() if isinstance(value, int)}
    groups: dict[str, Mapping[Key, Any]] = {
        "output": computed or {**eager.state, **eager.gradients} or numbers
    }
    if trial.needs_gradients:
        groups["gradient"] = eager.gradients
    for kind, tensors in groups.items():
        if not any(live(key, value) for key, value in tensors.items()):
            return f"every {kind} is missing, zero, not finite or lost in rounding error"
    shown = {key.path for key, value in outputs.items() if not dense(value).isnan().all()}
    lost = (key for key, value in outputs.items() if value.numel() and key.path not in shown)
    return next((f"{key} is NaN in eager too" for key in lost), "")


def _steps_are_alike(eager: Observation) -> bool:
    def results(step: int) -> dict[Key, Any]:
        values = {**eager.outputs, **eager.state}.items()
        return {key._replace(step=None): value for key, value in values if key.step == step}

    first, second = results(1), results(2)
    has_tensors = any(isinstance(value, Tensor) for value in first.values())
    return has_tensors and all(same_bits(value, second.get(key)) for key, value in first.items())
