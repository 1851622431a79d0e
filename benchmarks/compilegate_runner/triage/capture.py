"""Making the calls that led to a failure again, eagerly, and turning them into a program."""

from __future__ import annotations

import importlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ..compiling import Compiled, Compiler
from ..judging.scripts import ScriptTrial
from ..judging.trial import Trial
from ..nests import marks_of
from ..probes.running import run_probes
from ..processes.notes import Note
from ..protocol import SCRIPT
from ..records import Cause, Record, Status
from ..references import is_reference, resolve
from ..switches import CONFIGS
from .program import Op, Program
from .recording import Recorder, Trace, merged

_OWN_NAMESPACES = ("aten", "prims", "profiler")


def switches() -> dict[str, Any]:
    """Those of the compiler's settings that a script can spell."""
    return {
        f"{module}.{name}": value
        for module in CONFIGS
        for name, value in importlib.import_module(module).get_config_copy().items()
        if isinstance(value, bool | int | float | str | None)
    }


def programs_of(trial: Trial, failure: Record, plain: Mapping[str, Any]) -> list[Program]:
    """None if the model calls no op. ``plain`` are the switches that go without saying."""
    changed = {name: value for name, value in switches().items() if plain.get(name, value) != value}
    traces = _traces(trial, failure.causes[0])
    if not (traces and traces[-1].ops):
        return []
    last = traces[-1]
    ops, calls = merged([trace for trace in traces if trace.is_like(last)])
    made = [ref for op in ops for ref in op.makes]
    settings = trial.settings.inductor_config.items()
    passes = {f"torch._inductor.config.{k}": value for k, value in settings if is_reference(value)}
    program = Program(
        ops,
        tuple(ref for ref in made if ref in last.outputs),
        calls,
        replace(trial.settings, mode="training" if last.with_grad else "inference"),
        idle=frozenset(made) - last.reached if last.reached else frozenset(),
        switches={name: value for name, value in changed.items() if name not in passes},
        passes=passes,
        imports=tuple(dict.fromkeys(_imports(ops, [trial.settings.backend, *passes.values()]))),
        suspect=_suspect(ops, failure.causes),
    )
    if any(marks_of(t) for example in trial.subject.examples for t in example.tensors().values()):
        # The marks are on the model's inputs, and a part of the model has other ones.
        return [replace(program, settings=replace(program.settings, dynamic="all")), program]
    return [program]


def _suspect(ops: tuple[Op, ...], causes: Sequence[Cause]) -> int:
    """A layer that was named, or else the last whose weights got a wrong gradient."""
    if causes[0].probe == "layers":
        layers = {causes[0].place}
    else:
        layers = {cause.path.rpartition(".")[0] for cause in causes}
    backward = causes[0].probe == "layers" or causes[0].role == "gradient"
    found = (index for index, op in enumerate(ops) if op.origin.module in layers - {""})
    return max(found, default=0) if backward else 0


def _traces(trial: Trial, cause: Cause) -> list[Trace]:
    """The last is the call that failed."""
    if cause.probe == "layers":  # the model's own ops hold the block's, and have their names
        trial, cause = trial.of([trial.subject.inputs]), replace(cause, probe="", step=1)
    if cause.probe not in ("", SCRIPT):
        return _of_a_probe(trial, cause)
    if cause.probe == SCRIPT or not trial.subject.has_example:
        trial = ScriptTrial(trial)
    trial.observe(recorder := Recorder())
    return recorder.traces[: cause.step]


class _Rehearsed(Compiled):
    def __init__(self, trial: Trial, compiler: _Rehearsal) -> None:
        super().__init__(trial, Compiler("eager"))
        self.recorder = Recorder()

    def running(self) -> Any:
        return self.recorder.running()

    def _compile(self) -> Recorder:
        return self.recorder


@dataclass(frozen=True)
class _Rehearsal(Compiler):
    made: list[_Rehearsed] = field(default_factory=list)

    def __call__(self, trial: Trial) -> Compiled:
        self.made[:] = [_Rehearsed(trial, self)]
        return self.made[0]


class _Passed(BaseException):
    """The variant that failed has been made. No handler of a model's errors may catch this."""


def _of_a_probe(trial: Trial, cause: Cause) -> list[Trace]:
    rehearsal, announced = _Rehearsal("eager"), [""]

    def progress(note: Note) -> None:
        if announced[-1] == cause.variant != note.variant and cause.variant:
            raise _Passed
        announced.append(note.variant)

    alone = trial.of(trial.batches)
    alone.model = replace(trial.model, probes=(cause.probe,))
    with suppress(_Passed):
        run_probes(alone, Record("", Status.PASS), rehearsal, None, progress)
    return rehearsal.made[0].recorder.traces if rehearsal.made else []


def _imports(ops: tuple[Op, ...], functions: Sequence[str]) -> Iterator[str]:
    """The statements that make the model's custom ops, the backend and passes known to a script."""
    for op in ops:
        _, group, *names = op.function.split(".")
        if group == "ops" and names[0] not in _OWN_NAMESPACES:
            defined = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
            custom = defined.get("::".join(names[:2]))
            module = custom._init_fn.__module__ if custom else names[0]
            yield from _importing(module, f"import {module}") if module in sys.modules else ()
    for reference in (function for function in functions if ":" in function):
        place, _, name = reference.rpartition(":")
        resolve(reference)
        files = {getattr(each, "__file__", None): key for key, each in list(sys.modules.items())}
        module = files[place] if place.endswith(".py") else place
        yield from _importing(module, f"from {module} import {name.partition('.')[0]}")


def _importing(module: str, statement: str) -> Iterator[str]:
    top = sys.modules[module.partition(".")[0]]
    file = Path(getattr(top, "__file__", None) or torch.__file__)
    folder = file.parents[file.stem == "__init__"]
    if folder != Path(sysconfig.get_path("purelib")):
        yield from ("import sys", f"sys.path.append({str(folder)!r})")
    yield statement
