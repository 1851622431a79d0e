"""Making a recorded call fit to be checked. A test's inputs were not chosen to show a fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..judging.batches import scattered, seeded
from ..judging.gradients import find_gradients
from ..judging.signal import blindness
from ..judging.trial import Trial
from ..models.loading import with_something_to_train
from ..models.subject import Inputs, Subject
from ..probes.editing import editable, replaced
from ..protocol import Model, Settings
from ..records import ModelFailure, Status
from ..state.outside import refuse_side_effects
from ..tensors import is_real
from ..watching.names import classes_run_by


def fitted(trial: Trial) -> Trial:
    """With inputs that show something, and in a form in which eager runs it."""
    refuse_side_effects(within=Trial.make_calls.__code__)
    subject, model, settings = trial.subject, trial.model, trial.settings
    forward = Trial(subject, model, replace(settings, mode="inference"))
    _surround(forward, model)
    model = forward.model
    inputs = _telling(forward)
    if inputs is None:
        forward.enlivened = True  # a last layer often starts at zero
        inputs = _telling(forward)
    subject = replace(subject, inputs=inputs or subject.inputs)
    return _in_its_mode(subject, model, settings, enlivened=forward.enlivened and bool(inputs))


def _in_its_mode(subject: Subject, model: Model, settings: Settings, *, enlivened: bool) -> Trial:
    """In inference, if eager has no gradients for it."""
    if not settings.training:
        return Trial(subject, model, settings, enlivened=enlivened)
    trial = Trial(with_something_to_train(subject, model), model, settings, enlivened=enlivened)
    trial.needs_gradients = False
    try:
        find_gradients(trial)
    except ModelFailure as failure:
        if failure.status is not Status.NOT_APPLICABLE:
            raise
        # The probes would find what they do in inference.
        model, settings = replace(model, probes=()), replace(settings, mode="inference")
        return Trial(subject, model, settings, enlivened=enlivened)
    return trial


def described(trial: Trial) -> dict[str, Any]:
    """Its backend, whether gradients are compared, and the classes whose code a call runs."""
    kinds: set[type] = set()
    hook = nn.modules.module.register_module_forward_pre_hook(lambda one, _: kinds.add(type(one)))
    with hook, suppress(Exception):
        trial.of([trial.subject.inputs]).observe()
    if owner := getattr(vars(trial.subject.module).get("function"), "__self__", None):
        kinds.add(type(owner))
    classes = sorted({name for kind in kinds for name in classes_run_by(kind)})
    settings = trial.settings
    return {"classes": classes, "backend": settings.backend, "gradients": settings.training}


def _surround(trial: Trial, model: Model) -> None:
    """With each of the library's settings, but a flag that calls something set up that is not."""
    changes = trial.subject.surround()
    with ExitStack() as all_of_them:
        for change in changes:
            all_of_them.enter_context(change())
        if _finds_a_way_to_run(trial, model):
            all_of_them.pop_all()
            return
    if _finds_a_way_to_run(trial, model):
        for change in changes:
            undo = change()
            if _shows(trial, trial.subject.inputs) is None:
                undo.close()


def _finds_a_way_to_run(trial: Trial, model: Model) -> bool:
    """It may take gradients itself."""
    for form in (model, replace(model, needs_grad=True)):
        trial.model = form
        if _shows(trial, trial.subject.inputs) is not None:
            return True
    return False


def _shows(trial: Trial, inputs: Inputs) -> bool | None:
    """Would a wrong result for these be noticed? None if eager refuses them."""
    try:
        return not blindness(trial, trial.of([inputs]).observe(), {})
    except Exception:
        return None


def _telling(trial: Trial) -> Inputs | None:
    return next((one for one in _candidates(trial.subject.inputs) if _shows(trial, one)), None)


def _candidates(example: Inputs) -> Iterator[Inputs]:
    """Zeros and ones hide most faults, even where the output is neither."""
    flat = [name for name, tensor in editable(example).items() if _is_flat(tensor)]
    if flat:
        drawn = seeded(example).tensors()
        yield replaced(example, {name: drawn[name] for name in flat})
    yield example
    # One tensor may be given twice, as to a loss that must then be zero.
    args, kwargs = pytree.tree_map_only(Tensor, _apart, (example.args, dict(example.kwargs)))
    apart = replace(example, args=args, kwargs=kwargs)
    yield from (way(apart) for way in (seeded, scattered))


def _is_flat(tensor: Tensor) -> bool:
    return is_real(tensor) and tensor.numel() > 1 and bool(tensor.min() == tensor.max())


def _apart(tensor: Tensor) -> Tensor:
    with torch.no_grad():
        return tensor.clone().requires_grad_(tensor.requires_grad)
