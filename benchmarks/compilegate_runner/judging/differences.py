"""Pairing the results of two runs, and the differences that need no reference to be wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..records import Cause
from ..tensors import dense
from .observation import Key, Observation
from .trial import Trial

_MOST_TIES = 0.01


def pair_up(seen: Observation, eager: Observation, trial: Trial) -> dict[Key, tuple[Any, Any]]:
    """No entry for a gradient means zeros, and none for state means that it is unchanged."""
    got, wanted, initial = seen.values(), eager.values(), trial.initial_state()
    pairs = {}
    for key, value in {**got, **wanted}.items():
        absent = initial.get(key, "<absent>")
        if key.kind == "gradient" and isinstance(value, Tensor) and (key in got) != (key in wanted):
            absent = torch.zeros_like(value)
        pairs[key] = (got.get(key, absent), wanted.get(key, absent))
    return {key: pairs[key] for key in {**wanted, **got}}


def difference_in_kind(key: Key, got: Any, wanted: Any) -> Cause | None:
    """A difference that no tolerance covers."""
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)):
        shown = ["a tensor" if isinstance(each, Tensor) else str(each) for each in (got, wanted)]
        return key.cause("structure", f"is {shown[0]}, but {shown[1]} in eager")
    for aspect in ("shape", "dtype", "device"):
        ours, theirs = getattr(got, aspect), getattr(wanted, aspect)
        if ours != theirs:
            return key.cause("structure", f"{aspect} is {ours}, but {theirs} in eager")
    got, wanted = dense(got), dense(wanted)
    if not got.is_floating_point() or (got.isfinite() & wanted.isfinite()).all():
        return None
    for kind, test in (("NaN", torch.isnan), ("+inf", torch.isposinf), ("-inf", torch.isneginf)):
        if count := int((test(got) != test(wanted)).sum()):
            problem = f"{kind} in {count} places where eager differs, over the bound 0"
            return key.cause("not finite", problem, measure=kind, error=count, bound=0)
    return None


def wrong_elements(
    key: Key, got: Tensor, wanted: Tensor, alternatives: Sequence[Tensor]
) -> Cause | None:
    """For integers and booleans. A few may be ties, if a reference run gave those answers too."""
    wrong = got != wanted
    count = int(wrong.sum())
    for alternative in alternatives:
        wrong &= got != alternative
    if not wrong.any() and count <= max(1, _MOST_TIES * got.numel()):
        return None
    problem = f"{count} of {got.numel()} elements differ, over the bound 0"
    return key.cause("value", problem, measure="elements", error=count, bound=0)
