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
from torch._dynamo.trace_rules import is_callable_allowed

from .. import switches
from ..judging.bounds import finite
from ..judging.eager import Eager
from ..judging.scripts import ScriptTrial
from ..protocol import EXPORTERS
from ..state.outside import sparing_files
from . import additions, guest
from .checks import Check


def pack(checks: Sequence[Check], kept: tuple[str, str], parcel: Path) -> None:
    """Raises if anything cannot be pickled."""
    from ..pickling import Pickler  # late: only this needs cloudpickle

    backend = checks[0].backend
    # A name that the user has registered is unknown to the other process.
    known = isinstance(backend, str) and backend in ("inductor", *EXPORTERS)
    sent = [check if known else replace(check, backend=lookup_backend(backend)) for check in checks]
    with parcel.open("wb") as file:
        in_force, pickler = switches.taken(with_the_compilers=True), Pickler(file)
        fingerprints = list(map(_fingerprint, sent))
        pickler.dump((in_force, kept, sent, fingerprints, additions.additions()))
        pickler.dump([function for function in pickler.functions if is_callable_allowed(function)])


def unpack(parcel: Path, index: int) -> tuple[Check, tuple[str, str]]:
    """Raises unless it behaves as before: neither a patch nor ``block.compile()`` travels."""
    with parcel.open("rb") as file, sparing_files():
        unpickler = pickle.Unpickler(file)
        settings, kept, checks, fingerprints, added = unpickler.load()
        torch.compiler.allow_in_graph(unpickler.load())
        additions.repeat(added)
    settings.apply()
    pairs = zip(_fingerprint(checks[index]), fingerprints[index], strict=True)
    if not all(math.isclose(ours, theirs, rel_tol=1e-4) for ours, theirs in pairs):
        raise RuntimeError("its copy gives other results, or compiles other parts")
    return checks[index], kept


def _fingerprint(check: Check) -> list[float]:
    with guest.visiting(check.settings), suppress(Exception):
        trial = check.trial()
        parts = [trial.of(trial.subject.examples)] if trial.subject.has_example else []
        parts += [ScriptTrial(trial)] if trial.subject.script else []
        eager = Eager()
        outputs = [value for part in parts for value in part.observe(eager).outputs.values()]
        tensors = (value for value in outputs if isinstance(value, torch.Tensor))
        return [eager.met_compiled, *(float(finite(tensor).norm()) for tensor in tensors)]
    return []
