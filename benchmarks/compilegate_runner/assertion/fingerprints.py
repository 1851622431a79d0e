"""What a check does in eager, which shows whether a copy of it in another process is faithful."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ..judging.bounds import finite
from ..judging.eager import Eager
from ..judging.scripts import ScriptTrial
from ..judging.signal import first_eager_run
from ..judging.trial import Trial
from ..state.reach import is_the_models
from . import guest
from .checks import Check
from .shared import Shared, taken

Line = tuple[str, int]


@dataclass(frozen=True)
class Fingerprint:
    """Two paths of one model may agree in eager, so it has the model's lines that ran as well."""

    squares: Mapping[str, float] = field(default_factory=dict)  # summed, for each kind of tensor
    lines: frozenset[Line] = frozenset()
    compiled_calls: int = 0
    error: str = ""
    shared: Sequence[Shared] = ()  # what the copy needs in order to do the same

    def difference_in(self, copy: Fingerprint) -> str:
        """The copy may run more lines, since it has yet to set up what a first call does."""
        if copy.error != self.error:
            return f"its copy gives {copy.error or 'no error'} in eager"
        if skipped := sorted(self.lines - copy.lines):
            return f"its copy does not run line {skipped[0][1]} of {skipped[0][0]}"
        if copy.compiled_calls != self.compiled_calls:
            return "its copy compiles other parts of itself"
        for kind in self.squares.keys() | copy.squares.keys():
            if not math.isclose(self.squares.get(kind, 0), copy.squares.get(kind, 0), rel_tol=1e-4):
                return f"its copy gives another {kind} in eager"
        return ""


def fingerprint_of(check: Check) -> Fingerprint:
    squares, lines, eager = defaultdict[str, float](float), set[Line](), Eager()
    shared: list[Shared] = []
    try:
        with guest.visiting(check.settings):
            for trial in _trials(check):
                first = first_eager_run(trial).seen
                with _noting_lines(lines):
                    trial.observe(eager, watch=())
                shared += taken(trial.state.shared)
                for key, tensor in first.tensors().items():
                    squares[key.kind] += float(finite(tensor).square().sum())
    except Exception as error:
        return Fingerprint(error=getattr(error, "status", type(error).__name__))
    return Fingerprint(dict(squares), frozenset(lines), eager.met_compiled, shared=shared)


def _trials(check: Check) -> Iterator[Trial]:
    trial = check.settled_trial()
    if trial.subject.has_example:
        yield trial
    if trial.subject.script:
        yield ScriptTrial(trial)


@contextmanager
def _noting_lines(lines: set[Line]) -> Iterator[None]:
    def on_line(frame: FrameType, *_: Any) -> Any:
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if is_the_models(frame) else None)
    try:
        yield
    finally:
        sys.settrace(before)
