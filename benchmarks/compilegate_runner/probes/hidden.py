"""Probes for faults that the example's weights, or our loss of all its outputs, would hide."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..judging.signal import first_eager_run
from ..judging.trial import ENLIVENED
from ..models.loading import with_live_inputs
from ..records import ModelFailure
from ..tensors import is_real
from .editing import editable
from .lab import Lab, Probe, Variant, Variants

_MOST_LOSSES = 8


class Weights(Probe):
    needs_recompiling = True  # since a backend may have frozen them

    def variants(self, lab: Lab) -> Variants:
        if lab.trial.can_be_enlivened():
            trial = lab.trial.of([lab.example])
            trial.enlivened = True
            yield Variant(ENLIVENED, (lab.example,), True, trial)


class Gradients(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        if lab.trial.settings.training and not lab.trial.steps_itself:
            yield from _of_each_output(lab)
            yield from _of_the_inputs(lab)


def _of_each_output(lab: Lab) -> Variants:
    """A large output, or one whose gradient is NaN, drowns the gradients of the others."""
    terms = lab.trial.of([lab.example]).observe().terms
    for start in range(min(len(terms), _MOST_LOSSES) if terms[1:] else 0):
        trial = lab.trial.of([lab.example])
        trial.only = group = terms[start::_MOST_LOSSES]
        others = f"and {len(group) - 1} more" if group[1:] else "alone"
        yield Variant(f"a loss of {group[0].name} {others}", (lab.example,), trial=trial)


def _of_the_inputs(lab: Lab) -> Variants:
    """Within a network, a layer also has to pass its gradient on."""
    if any(is_real(one) and not one.requires_grad for one in editable(lab.example).values()):
        live = with_live_inputs(replace(lab.trial.subject, inputs=lab.example))
        trial = lab.trial.of([live.inputs], live)
        trial.derives_inputs = True
        with suppress(ModelFailure):  # eager's refusal is met again, and counted
            first_eager_run(trial)
        # Or else some op has no derivative, which only we ask for.
        if trial.unscored == lab.trial.unscored:
            yield Variant("inputs that require a gradient", (live.inputs,), True, trial)
