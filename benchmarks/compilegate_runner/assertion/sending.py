"""Sending checks to a fresh interpreter, with the settings of torch that they are under."""

from __future__ import annotations

import math
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch._dynamo import lookup_backend

from .. import switches
from ..judging.bounds import finite
from ..judging.scripts import ScriptTrial
from ..protocol import EXPORTERS
from ..state.outside import sparing_files
from . import guest
from .checks import Check


def pack(checks: Sequence[Check], kept: tuple[str, str], parcel: Path) -> None:
    """Raises if anything cannot be pickled."""
    from ..pickling import Pickler  # late: only this needs cloudpickle

    backend = checks[0].backend
    # A name that the user has registered is unknown to the other process.
    known = isinstance(backend, str) and backend in ("inductor", *EXPORTERS)
    sent = [check if known else replace(check, backend=lookup_backend(backend)) for check in checks]
    with parcel.open("wb") as file:
        in_force = switches.taken(with_the_compilers=True)
        Pickler(file).dump((in_force, kept, sent, list(map(_fingerprint, sent))))


def unpack(parcel: Path, index: int) -> tuple[Check, tuple[str, str]]:
    """Raises unless it behaves as it did before: a patch of the user's, say, does not travel."""
    with parcel.open("rb") as file, sparing_files():
        settings, kept, checks, fingerprints = pickle.load(file)
    settings.apply()
    pairs = zip(_fingerprint(checks[index]), fingerprints[index], strict=True)
    if not all(math.isclose(ours, theirs, rel_tol=1e-4) for ours, theirs in pairs):
        raise RuntimeError("eager gives other results in another process")
    return checks[index], kept


def _fingerprint(check: Check) -> list[float]:
    with guest.visiting(check.settings), suppress(Exception):
        trial = check.trial()
        part = trial.of(trial.batches[:1]) if trial.subject.has_example else ScriptTrial(trial)
        outputs = part.observe().outputs.values()
        return [float(finite(value).norm()) for value in outputs if isinstance(value, torch.Tensor)]
    return []
