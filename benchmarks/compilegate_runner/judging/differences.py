"""Pairing the results of two runs, and the differences that no tolerance covers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..records import Cause
from ..tensors import dense, shape_of
from .observation import Key, Observation

ABSENT = "<absent>"
_MOST_TIES = 0.01
_NOT_FINITE = (("NaN", torch.isnan), ("+inf", torch.isposinf), ("-inf", torch.isneginf))
_SHOWN = 3


def pair_up(seen: Observation, eager: Observation) -> dict[Key, tuple[Any, Any]]:
    """No entry for a gradient means zeros, and none for state means that it is unchanged."""
    got, wanted, initial = seen.values(), eager.values(), {**seen.initial, **eager.initial}
    pairs = {}
    for key, value in {**got, **wanted}.items():
        absent = initial.get(key, ABSENT)
        if key.kind == "gradient" and isinstance(value, Tensor) and (key in got) != (key in wanted):
            absent = torch.zeros_like(value)
        pairs[key] = (got.get(key, absent), wanted.get(key, absent))
    return {key: pairs[key] for key in {**wanted, **got}}


def difference_in_kind(key: Key, got: Any, wanted: Any) -> Cause | None:
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)):
        shown = ["a tensor" if isinstance(side, Tensor) else str(side) for side in (got, wanted)]
        return key.cause("structure", f"is {shown[0]}, but {shown[1]} in eager")
    aspects = {
        "shape": (shape_of(got), shape_of(wanted)),
        "dtype": (got.dtype, wanted.dtype),
        "device": (got.device, wanted.device),
    }
    for aspect, (ours, theirs) in aspects.items():
        if ours != theirs:
            return key.cause("structure", f"{aspect} is {ours}, but {theirs} in eager")
    return None


def wrongly_not_finite(key: Key, got: Tensor, *references: Tensor) -> Cause | None:
    """Each element must be finite, NaN or infinite as it is in eager, or else in fp64."""
    got, eager = dense(got), dense(references[0])
    if not got.is_floating_point() or (got.isfinite() & eager.isfinite()).all():
        return None
    wrong = torch.ones_like(got, dtype=torch.bool)
    for reference in references:
        rounded = dense(reference).to(got.dtype)
        wrong &= torch.stack([test(got) != test(rounded) for _, test in _NOT_FINITE]).any(0)
    for kind, test in _NOT_FINITE:
        ours, theirs = (int((wrong & test(side)).sum()) for side in (got, eager))
        if count := ours + theirs:
            sides = {"only compiled code has": ours, "only eager has": theirs}
            found = [f"{side} {kind} in {n} places" for side, n in sides.items() if n]
            return key.cause("not finite", ", and ".join(found), measure=kind, error=count, bound=0)
    return None


def wrong_elements(
    key: Key, got: Tensor, wanted: Tensor, alternatives: Sequence[Tensor]
) -> Cause | None:
    """For integers and booleans. A few may be ties, if a reference run gave those answers too.

    The first of the ``alternatives`` is the most exact one, and what it agrees with is right.
    """
    got, wanted = dense(got), dense(wanted)
    wrong = got != wanted
    for exact in alternatives[:1]:
        wrong &= got != dense(exact)
    count = int(wrong.sum())
    for alternative in alternatives:
        wrong &= got != dense(alternative)
    if not wrong.any() and count <= max(1, _MOST_TIES * got.numel()):
        return None
    return _unequal(key, count, got)


def wrong_bits(key: Key, got: Tensor, wanted: Tensor) -> Cause:
    return _unequal(key, int(_differing(dense(got), dense(wanted)).sum()), got)


def sample(got: Any, wanted: Any) -> str:
    """The values that lie furthest apart, from both sides."""
    if difference_in_kind(Key("", ""), got, wanted):
        return ""
    got, wanted = dense(got), dense(wanted)
    differs = _differing(got, wanted).flatten()
    gaps = (got.double() - wanted.double()).abs().nan_to_num(torch.inf, torch.inf).flatten()
    places = gaps.where(differs, -1).topk(min(_SHOWN, int(differs.sum()))).indices
    where = torch.stack(torch.unravel_index(places, got.shape or (1,)), 1).tolist()
    ours, theirs = (side.flatten()[places].tolist() for side in (got, wanted))
    shown = zip(where, ours, theirs, strict=True)
    return "; ".join(f"at {at}: compiled {one:.8g}, eager {other:.8g}" for at, one, other in shown)


def _differing(got: Tensor, wanted: Tensor) -> Tensor:
    if not got.is_floating_point():
        return got != wanted
    return ((got != wanted) | (got.signbit() != wanted.signbit())) & ~(got.isnan() & wanted.isnan())


def _unequal(key: Key, count: int, got: Tensor) -> Cause:
    problem = f"{count} of {got.numel()} elements differ, over the bound 0"
    return key.cause("value", problem, measure="elements", error=count, bound=0)
