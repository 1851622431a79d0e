"""Trying smaller and smaller programs, and keeping the smallest that still fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, tee

from . import moves
from .program import Aspect, Op, Program, Symptom
from .script import Script

Attempts = Callable[[Iterable[Program], float], Generator[Symptom | None, None, None]]


class Shrinker:
    """``attempts`` gives the symptoms of programs in order, until a deadline.

    ``history`` holds every program that failed, the smallest last.
    """

    def __init__(self, attempts: Attempts, seconds: float, improved: Callable[[Program], None]):
        self._attempts, self._improved = attempts, improved
        self._deadline = time.monotonic() + seconds
        self._tried: set[object] = set()
        self.history: list[Program] = []

    @property
    def best(self) -> Program:
        return self.history[-1]

    @property
    def in_time(self) -> bool:
        return time.monotonic() < self._deadline

    def start(self, programs: Sequence[Program]) -> bool:
        """Find any part that fails. Most faults need only the first call and the last."""
        return self._improve(
            window
            for program in programs
            for calls in _calls_to_try(program)
            for window in moves.windows(calls)
        )

    def shrink_ops(self) -> None:
        count = len(self.best.ops)
        self._exhaust(moves.fewer_calls)
        while self.in_time:
            count = max(1, min(count, len(self.best.ops) // 2))
            fewer = chain(moves.only_what_is_wrong(self.best), moves.without_ops(self.best, count))
            if self._improve(fewer):
                continue
            if count == 1 and not self._improve(moves.around_ops(self.best)):
                break
            count //= 2

    def culprit(self) -> Op:
        """No op can be spared, so the last is the first to be wrong. Gradients run backwards."""
        best = self.best
        if best.symptom.aspect is not Aspect.GRADIENT or len(best.ops) == 1:
            return best.ops[-1]
        shown, results = moves.with_gradients_shown(best)
        with closing(self._attempts([shown], self._deadline + 60)) as attempts:
            symptom = next(attempts, None)
        wrong = {results.get(ref, ref) for ref in symptom.wrong} if symptom else set()
        return next((op for op in reversed(best.ops) if wrong & set(op.uses)), best.ops[-1])

    def shrink_tensors(self) -> None:
        self._exhaust(moves.fewer_settings)
        settled: set[tuple[int, ...]] = set()
        while sizes := [each for each in moves.sizes_of(self.best) if each not in settled]:
            if not self._improve(moves.smaller(self.best, sizes[0])):
                settled.add(sizes[0])
        self._exhaust(moves.seeded)

    def _exhaust(self, move: Callable[[Program], Iterable[Program]]) -> None:
        while self._improve(move(self.best)):
            pass

    def _improve(self, candidates: Iterable[Program]) -> bool:
        """Take the first that fails."""
        offered, again = tee(self._new(candidates))
        with closing(self._attempts((each for _, each in offered), self._deadline)) as symptoms:
            for symptom, (key, program) in zip(symptoms, again, strict=False):
                self._tried.add(key)
                if symptom:
                    self.history.append(replace(program, symptom=symptom))
                    self._improved(self.best)
                    return True
        return False

    def _new(self, candidates: Iterable[Program]) -> Iterator[tuple[object, Program]]:
        offered = set()
        for program in (each for each in candidates if each.ops):
            values = [
                id(value.tensor) for call in program.calls for _, value in program.tensors(call)
            ]
            shapes = [value.tensor.shape for _, value in program.tensors(program.calls[-1])]
            how = (program.settings, program.switches)
            key = (Script(program).definitions, *values, *shapes, repr(how))
            if key not in self._tried and key not in offered:
                offered.add(key)
                yield key, program


def _calls_to_try(program: Program) -> Iterator[Program]:
    calls = program.calls
    numbers_vary = any(isinstance(calls[-1][ref], float) for ref in program.inputs)
    if len(calls) > 2 and not numbers_vary:
        yield replace(program, calls=(calls[0], calls[-1]))
    yield program
