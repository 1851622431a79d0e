"""Probes that change how a model is called: its numbers, its dropout, and how often."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torch.utils import _pytree as pytree

from ..judging.batches import other_values
from ..records import Cause, Record, Status
from .lab import Lab, Probe, Variant

_STEPS = 12


class Scalars(Probe):
    name = "scalars"
    needs_recompiling = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        example = lab.example
        values, structure = pytree.tree_flatten((example.args, dict(example.kwargs)))
        for index, value in enumerate(values):
            for other in _other_numbers(value):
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
    name = "dropout"
    needs_recompiling = True

    def variants(self, lab: Lab) -> Iterator[Variant]:
        subject = lab.trial.subject
        if subject.dropout_rates:
            module = lab.trial.fresh_module()
            for (path, attribute), rate in subject.dropout_rates.items():
                setattr(module.get_submodule(path), attribute, rate)
            yield Variant("dropout on", (lab.example,) * 2, True, replace(subject, module=module))


class Steps(Probe):
    name = "steps"

    def variants(self, lab: Lab) -> Iterator[Variant]:
        yield Variant(f"{_STEPS} calls", (lab.example, other_values(lab.example)) * (_STEPS // 2))

    def check(self, lab: Lab, variant: Variant) -> Record | None:
        record = lab.compare(variant)
        if record is None or record.status is not Status.PASS:
            return record
        return unless_fell_back(record, lab.compiled(variant).described(record))


def unless_fell_back(record: Record, described: Record) -> Record:
    """The record, or else a failure if dynamo gave up in the calls that are ``described``."""
    if record.causes or not described.counters["recompile_limits_hit"]:
        return record
    last = "".join(f"; at {at.place}: {at.reason}" for at in described.failed_guards[:1])
    text = f"dynamo hit its recompile limit, and the later calls ran in eager{last}"
    source = "".join(at.place for at in described.failed_guards[:1])
    cause = Cause(text, "fell back", source=source)
    return replace(record, status=Status.FELL_BACK, causes=(cause,))
