"""Comparing a compiled run with eager, paying for reference runs only when they are needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..failures import failing_as
from ..records import Cause, ModelFailure, Record, Status
from ..tensors import dense, same_bits
from .differences import difference_in_kind, pair_up, wrong_elements
from .observation import Key, Observation
from .references import References
from .trial import Trial

_Pairs = Mapping[Key, tuple[Any, Any]]


class Judge:
    """Holds one model's eager run. Any number of compiled runs can be judged against it."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.blank = Record(trial.model.name, Status.PASS)
        self.eager = self._first_eager_run()
        self._references: References | None = None

    def rule(self, compiled: Observation) -> Record:
        """The status, with every mismatch as a cause."""
        record = self.compare(compiled)
        if record.status is Status.PASS and (blindness := self._blindness(record.oracle)):
            return record.failing(Status.NO_SIGNAL, blindness)
        if record.status is Status.PASS and not self.blank.caveats and self._steps_are_alike():
            caveat = "every step gave the same outputs, so code that ignores new inputs would pass"
            return replace(record, caveats=(*record.caveats, caveat))
        return record

    def compare(self, compiled: Observation) -> Record:
        """As ``rule``, but it does not ask whether the run as a whole could have failed."""
        pairs = pair_up(compiled, self.eager, self._trial)
        differing = {key: pair for key, pair in pairs.items() if not same_bits(*pair)}
        unlike = {k: cause for k in differing if (cause := difference_in_kind(k, *differing[k]))}
        alike = {key: pair for key, pair in differing.items() if key not in unlike}
        record = replace(self.blank, oracle="eager" if unlike else "bitwise")
        if alike:
            record = self._compare_values(alike)
        if unlike:
            causes = record.causes if record.status is Status.FAIL_ACCURACY else ()
            return replace(record, status=Status.FAIL_ACCURACY, causes=(*unlike.values(), *causes))
        return record

    def run_every_reference(self) -> None:
        """For ranks that must stay in step, and so cannot each decide what they need."""
        self._references = References(self._trial, self.eager)
        self._references.nudge()

    def _compare_values(self, pairs: _Pairs) -> Record:
        references = self._references = self._references or References(self._trial, self.eager)
        causes = dict(_excesses(pairs, references))
        if causes and not references.nudged:
            doubted = set(causes)
            references.nudge()
            references.blinded &= doubted
            causes = dict(_excesses(pairs, references))
        record = replace(self.blank, oracle=references.oracle, notes=references.notes)
        if causes:
            return replace(record, status=Status.FAIL_ACCURACY, causes=tuple(causes.values()))
        # A loss of our own making only sums up the outputs, and its terms may happen to cancel.
        summaries = self.eager.losses if self._trial.subject.loss is None else {}
        blinded = [key for key in pairs if key in references.blinded and key not in summaries]
        # Without fp64, a gradient that is zero in exact arithmetic shows itself in just this way.
        excusable = [
            key for key in blinded if references.bounds[key].gradient and not references.exact
        ]
        if blinded := [key for key in blinded if key not in excusable]:
            problem = (
                "it was over its bound, and a rounding error moves it so far that any would do"
            )
            causes = {key: key.cause("ill-conditioned", problem) for key in blinded}
            return replace(record, status=Status.NO_SIGNAL, causes=tuple(causes.values()))
        ties = (
            f"{key}: {int((got != wanted).sum())} differ by a tie that rounding decides"
            for key, (got, wanted) in pairs.items()
            if not dense(wanted).is_floating_point()
        )
        bounds = references.bounds.items()
        weak = [key for key, b in bounds if b.scale.rms and not b.can_fail and not b.slack]
        weak = list(dict.fromkeys([*excusable, *weak]))
        caveats = [f"{len(weak)} tensors are mostly rounding error, such as {key}" for key in weak]
        return replace(
            record, notes=(*record.notes, *ties), caveats=(*record.caveats, *caveats[:1])
        )

    def _blindness(self, oracle: str) -> str:
        """A match is a pass only if a wrong result would not have matched too."""

        def live(key: Key, value: Any) -> bool:
            if not isinstance(value, Tensor) or not value.numel():
                return False
            if not dense(value).is_floating_point():
                return bool(dense(value).any())
            if oracle == "bitwise" or self._references is None:
                return bool(dense(value).nan_to_num(0.0, 0.0, 0.0).any())
            return self._references.bounds[key].can_fail

        eager = self.eager
        if eager.unowned_weights:
            return (
                f"{eager.unowned_weights} of its weights belong to no module that the factory "
                "returned, so their gradients cannot be compared; return an nn.Module that has them"
            )
        outputs = {key: each for key, each in eager.outputs.items() if isinstance(each, Tensor)}
        computed = {key: outputs[key] for key in outputs.keys() - eager.passed_through}
        groups = {"output": computed or eager.state}
        if self._trial.differentiates:
            groups["gradient"] = eager.gradients
        for kind, tensors in groups.items():
            if not any(live(key, value) for key, value in tensors.items()):
                return f"every {kind} is missing, zero, not finite or lost in rounding error"
        lost = (key for key, each in outputs.items() if each.numel() and dense(each).isnan().all())
        return next((f"{key} is NaN in eager too" for key in lost), "")

    def _steps_are_alike(self) -> bool:
        outputs = self.eager.outputs
        later = {key: value for key, value in outputs.items() if (key.step or 1) > 1}
        later = later if self._trial.batches else {}  # a script chooses its own inputs
        return (
            bool(later)
            and not self.eager.state
            and all(
                same_bits(value, outputs.get(key._replace(step=1))) for key, value in later.items()
            )
        )

    def _first_eager_run(self) -> Observation:
        """Later batches are of our making, so a model that refuses one is not at fault."""
        trial = self._trial
        try:
            with failing_as(Status.EAGER_1ST_RUN_FAIL, Status.EAGER_1ST_RUN_OOM):
                return trial.observe()
        except ModelFailure as failure:
            made = trial.running.made if failure.status is Status.EAGER_1ST_RUN_FAIL else ""
            if made == "larger":
                grown = ", ".join(trial.dynamic_dims)
                hint = f" (with one more sample in input {grown}; set dynamic_dims if wrong)"
                failure.cause = replace(failure.cause, text=failure.cause.text + hint)
            if made != "other values":
                raise
        trial.keep_first_values()
        caveat = "it refuses other input values, so all steps had the same"
        self.blank = replace(self.blank, caveats=(caveat,))
        return self._first_eager_run()


def _excesses(pairs: _Pairs, references: References) -> Iterator[tuple[Key, Cause]]:
    for key, (got, wanted) in pairs.items():
        if not dense(wanted).is_floating_point():
            if cause := wrong_elements(key, got, wanted, references.alternatives.get(key, ())):
                yield key, cause
        elif excess := (bound := references.bound(key, wanted)).excess(got):
            scale = f"the reference's RMS is {bound.scale.rms:.3g}"
            limit = f"is {excess.error:.3g}, over the bound {excess.bound:.3g}"
            figures = {"measure": excess.where, "error": excess.error, "bound": excess.bound}
            yield key, key.cause("value", f"{excess.where} {limit} ({scale})", **figures)
