"""Comparing a compiled run with eager, paying for reference runs only when they are needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..records import Cause, ModelFailure, Record, Status
from ..tensors import dense, same_bits
from . import signal
from .backward import NORM
from .bounds import Bound
from .differences import (
    ABSENT,
    difference_in_kind,
    pair_up,
    sample,
    wrong_bits,
    wrong_elements,
    wrongly_not_finite,
)
from .observation import Key, Observation
from .precisions import coarsest
from .references import References, floor_of
from .trial import Trial
from .undefined import undefined

_Pairs = Mapping[Key, tuple[Any, Any]]


class Judge:
    """Holds one model's eager run. Any number of compiled runs can be judged against it."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.blank = Record(trial.model.name, Status.PASS)
        self._first = signal.first_eager_run(trial)
        self.eager, self.compiles_itself = self._first.seen, self._first.compiles_itself
        self._references: References | None = None
        self._has_looked = False  # for undefined elements

    def rule(self, compiled: Observation) -> Record:
        return self.unless_blind(self.compare(compiled))

    def unless_blind(self, record: Record) -> Record:
        """A match is a pass only if a wrong result would not have matched too."""
        if record.status is not Status.PASS:
            return record
        bounds = self._references.bounds if self._references and record.oracle != "bitwise" else {}
        blindness = signal.blindness(self._trial, self.eager, bounds) or self._first.doubt
        return record.failing(Status.NO_SIGNAL, blindness) if blindness else record

    def compare(self, compiled: Observation) -> Record:
        """The status, with every mismatch as a cause."""
        try:
            record = self._compare(compiled)
            # What lies in unwritten memory may also be so large that it widens the bound.
            is_settled = not record.causes and self._references is None
            if is_settled or not self._finds_undefined_elements():
                return record
        except ModelFailure as failure:
            differs = failure.status is Status.EAGER_TWO_RUNS_DIFFER
            if not (differs and self._finds_undefined_elements()):
                raise
        return self._compare(compiled)

    def _finds_undefined_elements(self) -> bool:
        """If so, every run from now on has zeros there."""
        trial = self._trial
        if trial.model.origin != "user" or self._has_looked:
            return False
        self._has_looked = True
        if not (masks := undefined(trial)):
            return False
        self._trial, self._references = trial.of(trial.batches), None
        self._trial.undefined = masks
        self.eager.blank_out(masks)
        return True

    def _compare(self, compiled: Observation) -> Record:
        compiled.blank_out(self._trial.undefined)
        pairs = pair_up(compiled, self.eager)
        differing = {
            key: pair
            for key, pair in pairs.items()
            if not same_bits(*pair) and not self._is_beside_the_point(key, pair, compiled)
        }
        causes = {k: cause for k in differing if (cause := difference_in_kind(k, *differing[k]))}
        alike = {key: pair for key, pair in differing.items() if key not in causes}
        record = replace(self.blank, oracle="eager" if causes else "bitwise")
        if self._trial.model.tolerance == 0:
            causes.update({key: wrong_bits(key, *pair) for key, pair in alike.items()})
        elif not self._references and all(self._is_within_the_floor(*p) for p in alike.values()):
            record = replace(record, oracle="floor") if alike else record
        elif alike:
            record, excesses = self._compare_values(alike)
            causes.update(excesses)
        if not causes:
            return record
        if self._trial.model.source == "call":  # the values are the user's, and are never stored
            causes = {key: replace(causes[key], sample=sample(*pairs[key])) for key in causes}
        return replace(record, status=Status.FAIL_ACCURACY, causes=tuple(causes.values()))

    def run_every_reference(self) -> None:
        """For ranks that must stay in step, and so cannot each decide what they need."""
        self._references = References(self._trial, self.eager)
        self._references.learn_precisions()
        self._references.nudge(self.eager.values())

    def _is_beside_the_point(self, key: Key, pair: tuple[Any, Any], compiled: Observation) -> bool:
        """What we added to one side, or what the model keeps only when it is not compiled."""
        asks = self._trial.state.asks_if_compiling
        if asks and any(t.kind == "state" and t not in compiled.stored for t in self._trial.only):
            return key.kind != "output"
        if not any(side is ABSENT for side in pair):
            is_untouched = key.kind == "state" and key not in compiled.state
            return asks and is_untouched and key in self._changed_only_in_eager
        is_ours = key.kind == NORM or (key.kind == "loss" and self._trial.subject.loss is None)
        return is_ours or (key.kind == "state" and asks)

    @cached_property
    def _changed_only_in_eager(self) -> set[Key]:
        """The state that the model leaves alone once it is told that it is being compiled."""
        with suppress(Exception), mock.patch.object(torch.compiler, "_is_compiling_flag", True):
            return self.eager.state.keys() - self._trial.observe().state.keys()
        return set()

    def _is_within_the_floor(self, got: Tensor, wanted: Tensor) -> bool:
        """So near to eager, it passes whatever the other references would say."""
        if not dense(wanted).is_floating_point() or wrongly_not_finite(Key("", ""), got, wanted):
            return False
        floor = floor_of(self._trial, coarsest([dense(wanted).dtype]))
        return Bound(wanted, wanted, floor, gradient=False).excess(got) is None

    def _compare_values(self, pairs: _Pairs) -> tuple[Record, dict[Key, Cause]]:
        references = self._references = self._references or References(self._trial, self.eager)
        causes = dict(_excesses(pairs, references))
        if causes:
            references.learn_precisions()
            causes = dict(_excesses(pairs, references))
        if doubted := [key for key, cause in causes.items() if cause.kind == "value"]:
            references.nudge(doubted)
            causes = dict(_excesses(pairs, references))
        record = replace(self.blank, oracle=references.oracle, notes=references.notes)
        return (record, causes) if causes else (self._qualified(record, pairs, references), {})

    def _qualified(self, record: Record, pairs: _Pairs, references: References) -> Record:
        """Everything is within its bound, but a bound may have grown too wide to mean anything."""
        # A loss of our own making only sums up the outputs, and its terms may happen to cancel.
        summaries = self.eager.losses if self._trial.subject.loss is None else {}
        blinded = [key for key in pairs if key in references.blinded and key not in summaries]
        # Without fp64, a gradient or a running mean that is zero in exact arithmetic looks like so.
        excusable = [
            key
            for key in blinded
            if not references.exact and (references.bounds[key].gradient or "running_" in key.name)
        ]
        if blinded := [key for key in blinded if key not in excusable]:
            problem = (
                "it was over its bound, and a rounding error moves it so far that any would do"
            )
            causes = tuple(key.cause("ill-conditioned", problem) for key in blinded)
            return replace(record, status=Status.NO_SIGNAL, causes=causes)
        ties = (
            f"{key}: {int((dense(got) != dense(wanted)).sum())} differ by a tie of rounding"
            for key, (got, wanted) in pairs.items()
            if not dense(wanted).is_floating_point()
        )
        bounds = references.bounds.items()
        weak = [key for key, b in bounds if b.scale.rms and not b.can_fail and not b.slack]
        weak = [key for key in dict.fromkeys([*excusable, *weak]) if key not in summaries]
        caveats = [f"{len(weak)} tensors are mostly rounding error, such as {key}" for key in weak]
        return replace(record, notes=(*record.notes, *ties), caveats=tuple(caveats[:1]))


def _excesses(pairs: _Pairs, references: References) -> Iterator[tuple[Key, Cause]]:
    for key, (got, wanted) in pairs.items():
        if not dense(wanted).is_floating_point():
            if cause := wrong_elements(key, got, wanted, references.alternatives.get(key, ())):
                yield key, cause
            continue
        bound = references.bound(key, wanted)
        if cause := wrongly_not_finite(key, got, wanted, bound.exact):
            yield key, cause
        elif excess := bound.excess(got):
            scale = f"the reference's RMS is {bound.scale.rms:.3g}"
            limit = f"is {excess.error:.3g}, over the bound {excess.bound:.3g}"
            figures = {"measure": excess.where, "error": excess.error, "bound": excess.bound}
            yield key, key.cause("value", f"{excess.where} {limit} ({scale})", **figures)
