"""Finding a way to run a model in which eager gives gradients."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from ..models.loading import with_live_inputs
from ..records import ModelFailure, Status
from .batches import other_values
from .signal import first_eager_run
from .trial import Trial


def find_gradients(trial: Trial) -> None:
    """Leaves the trial in the first form in which eager gives any.

    A model that keeps a part of its graph between calls allows only one backward pass.
    """
    subjects = (trial.subject, with_live_inputs(trial.subject))
    refusals = []
    forms = product(subjects, (trial.settings.iterations, 1), (trial.derives_inputs, True))
    for subject, steps, derives_inputs in forms:
        trial.subject, trial.settings = subject, replace(trial.settings, iterations=steps)
        trial.derives_inputs, trial.steps_itself = derives_inputs, False
        trial.vary(other_values)
        try:
            seen = first_eager_run(trial).seen
        except ModelFailure as failure:
            if failure.status is not Status.EAGER_1ST_RUN_FAIL:
                raise
            refusals.append(failure.cause)
            continue
        if steps > 1 and subject.made_live and seen.keeps_a_graph:
            continue  # statistics of the inputs, say, which tie a second step to the first
        if seen.gradients or seen.unowned_weights:
            return
    raise ModelFailure(Status.NOT_APPLICABLE, next(iter(refusals), "it gives no gradient"))
