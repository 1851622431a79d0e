"""Count what compiling a model costs, in a unit that does not depend on the machine's load."""

from __future__ import annotations

import cProfile
import gc
from collections.abc import Callable
from dataclasses import replace

import torch

from ..compiling import Compiler
from ..judging.observation import Observation
from ..judging.scripts import ScriptTrial
from ..judging.trial import Trial
from ..records import Record, Status
from . import accuracy

_TRIES = 3


def run(trial: Trial, compiler: Compiler) -> Record:
    return added_to(accuracy.run(trial, compiler), trial, compiler, _TRIES)


def added_to(record: Record, trial: Trial, compiler: Compiler, tries: int = 1) -> Record:
    """The check that made the record has also done the work that is done only once."""
    if not trial.subject.has_example:
        trial = ScriptTrial(trial)
    if record.status is not Status.PASS:
        return record
    metric, count = "compile_time_instruction_count", _instructions
    if not _has_hardware_counter():
        metric, count = "compile_time_python_call_count", _python_calls
    counts = []
    with torch._inductor.config.patch(fx_graph_cache=False, compile_threads=1):
        for _ in range(tries):
            counts.append(_count_one_compile(trial, compiler, count))
    notes = (*record.notes, f"{metric} {min(counts)}")
    return replace(record, notes=notes, measurements={"metric": metric, "counts": counts})


def _count_one_compile(
    trial: Trial, compiler: Compiler, count: Callable[[Callable[[], object]], int]
) -> int:
    compiled = compiler(trial)
    gc.collect()
    gc.disable()
    try:
        with trial.lent(), compiled.running():
            return count(lambda: trial.make_calls(compiled, Observation()))
    finally:
        gc.enable()


def _has_hardware_counter() -> bool:
    try:
        return _instructions(lambda: sum(range(10_000))) > 10_000
    except (AttributeError, RuntimeError):
        return False


def _instructions(work: Callable[[], object]) -> int:
    counter = torch._C._instruction_counter
    handle = counter.start()
    if handle < 0:
        return 0
    work()
    return int(counter.end(handle))


def _python_calls(work: Callable[[], object]) -> int:
    profile = cProfile.Profile(subcalls=False)
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())
