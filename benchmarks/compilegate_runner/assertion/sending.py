"""Sending checks to a fresh interpreter, with all that this process has told torch."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch._dynamo import lookup_backend, trace_rules

from .. import switches
from ..protocol import EXPORTERS
from ..state.outside import sparing_files
from ..state.reach import is_foreign
from . import additions, shared
from .checks import Check
from .fingerprints import Fingerprint, fingerprint_of


@dataclass(frozen=True)
class _Parcel:
    checks: Sequence[Check]
    fingerprints: Sequence[Fingerprint]
    kept: tuple[str, str]
    in_force: switches.Switches
    added: Sequence[additions.Addition]
    allowed_in_graph: list[Any]


def pack(checks: Sequence[Check], kept: tuple[str, str], path: Path) -> None:
    """Raises if anything cannot be pickled."""
    from .. import pickling  # late: only this needs cloudpickle

    backend = checks[0].backend
    # A name that the user has registered is unknown to the other process.
    known = isinstance(backend, str) and backend in ("inductor", *EXPORTERS)
    sent = [check if known else replace(check, backend=lookup_backend(backend)) for check in checks]
    parcel = _Parcel(
        sent,
        list(map(fingerprint_of, sent)),
        kept,
        switches.taken(with_the_compilers=True),
        additions.additions(),
        _allowed_in_graph(),
    )
    pickling.save(parcel, path)


def unpack(path: Path, index: int) -> tuple[Check, tuple[str, str]]:
    """Raises unless it behaves as before. A patch, a hook or ``block.compile()`` may be lost."""
    from .. import pickling

    with sparing_files():
        parcel: _Parcel = pickling.load(path)
        additions.repeat(parcel.added)
    torch.compiler.allow_in_graph(parcel.allowed_in_graph)
    parcel.in_force.apply()
    check, fingerprint = parcel.checks[index], parcel.fingerprints[index]
    shared.put_in_place(fingerprint.shared)
    if difference := fingerprint.difference_in(fingerprint_of(check)):
        raise RuntimeError(difference)
    return check, parcel.kept


def _allowed_in_graph() -> list[Any]:
    """Dynamo keeps only their ids."""
    named = (value for value in gc.get_objects() if issubclass(type(value), FunctionType | type))
    allowed = (one for one in named if id(one) in trace_rules._allowed_callable_ids)
    return [one for one in allowed if not is_foreign(one.__module__ or "")]
