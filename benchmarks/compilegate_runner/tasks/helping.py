"""What helpers on idle cores do for a model, from the moment that its worker starts to compile."""

from __future__ import annotations

import resource
from collections.abc import Callable
from contextlib import suppress

from .. import devices
from ..compiling import Compiler
from ..judging.exact import in_fp64, store_for
from ..judging.observation import Observation
from ..judging.signal import first_eager_run
from ..judging.trial import Trial
from ..probes.running import help_with_probes, probes_to_share
from ..processes import resources
from ..processes.notes import Note
from ..processes.sharing import MOST_HELPERS, SharedWork
from ..records import Record
from ..tensors import is_narrow

REFERENCE = "reference"


def offer(trial: Trial, eager: Observation, shared: SharedWork) -> None:
    """The fp64 reference comes back through the store. In 32 bits it is seldom needed."""
    is_likely = is_narrow(trial.precision) and trial.settings.has_own_kernels
    needs_reference = is_likely and store_for(trial, eager)
    work = [*([REFERENCE] if needs_reference else []), *probes_to_share(trial)]
    if work and _can_be_helped(trial):
        shared.offer(work)


def run(
    trial: Trial, compiler: Compiler, progress: Callable[[Note], None], shared: SharedWork
) -> Record:
    eager = first_eager_run(trial).seen  # which settles how the model is run
    if shared.take(REFERENCE):
        with suppress(Exception):  # the worker will meet it too
            in_fp64(trial, eager)
    del eager
    return help_with_probes(trial, compiler, progress, shared)


def _can_be_helped(trial: Trial) -> bool:
    """Helpers must not starve each other, nor change how warm the counting of instructions is."""
    device, copies = trial.settings.device, 2 * (1 + MOST_HELPERS)
    free = devices.describe(device).get("device_gigabytes", 0)
    fits = copies * devices.peak_memory(device) <= 1e9 * free
    own = resources.gigabytes_at_peak(resource.getrusage(resource.RUSAGE_SELF))
    return fits and copies * own <= resources.free_gigabytes() and not trial.settings.counts_cost
