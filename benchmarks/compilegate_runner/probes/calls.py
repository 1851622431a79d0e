"""Probes that change how a model is called: its numbers, its dropout, and how often."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from ..judging.batches import other_values
from ..judging.trial import Trial
from ..models.subject import Inputs
from ..records import Record
from .lab import Lab, Probe, Variant, Variants

_STEPS = 12


class Scalars(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        yield from with_numbers(lab.example, _other_numbers)


def with_numbers(example: Inputs, others: Callable[[Any], Iterable[float]]) -> Iterator[Variant]:
    values, structure = pytree.tree_flatten((example.args, dict(example.kwargs)))
    for index, value in enumerate(values):
        for other in others(value):
            edited = [*values[:index], other, *values[index + 1 :]]
            args, kwargs = pytree.tree_unflatten(edited, structure)
            name = f"value {index} of the arguments from {value} to {other}"
            yield Variant(name, (replace(example, args=args, kwargs=kwargs),))


def _other_numbers(value: object) -> tuple[float, ...]:
    if isinstance(value, bool):
        return (not value,)
    if isinstance(value, int):
        return value + 1, value + 2, value - 1
    if isinstance(value, float):
        return (value / 2, value * 2, value * 0.75) if value else (0.25, 0.5, 0.75)
    return ()


class Dropout(Probe):
    needs_recompiling = True

    def variants(self, lab: Lab) -> Variants:
        trial = with_dropout(lab)
        with trial.lent():
            has_dropout = trial.has_dropout
        if has_dropout:
            yield Variant("dropout on", (lab.example,) * 2, True, trial)

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        """Each kernel of attention draws its own numbers, and the two sides may pick two."""
        with sdpa_kernel(SDPBackend.MATH):
            return lab.compare(variant, self)


def with_dropout(lab: Lab) -> Trial:
    return lab.trial.of([lab.example], replace(lab.trial.subject, dropout=True))


class Steps(Probe):
    def variants(self, lab: Lab) -> Variants:
        other = other_values(lab.example)
        pair = (lab.example, other if lab.accepts(other) else lab.example)
        yield Variant(f"{_STEPS} calls", pair * (_STEPS // 2))

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        return lab.compare(variant, self, lenient=False)
