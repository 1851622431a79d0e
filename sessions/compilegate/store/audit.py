"""Finding the expectations that can apply to nothing, such as a row with a misspelt model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..gate.rows import winner
from ..gate.scope import ANY, Scope
from ..support.errors import nearest, unknown
from ..support.files import file_name, shown
from .baselines import Baseline
from .quarantine import read_quarantine
from .results import Results
from .scopes import BACKENDS

_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "npu", "xla", "mtia")


@dataclass(frozen=True)
class Names:
    """The names in use in a project. An open suite may also run models that it does not list."""

    suites: Mapping[str, Collection[str]] = field(default_factory=dict)
    open_suites: Collection[str] = ()
    backends: Collection[str] = ()
    devices: Collection[str] = ()


def unmatched(
    runs: Sequence[Results], layers: Sequence[Path], files: Sequence[Baseline], names: Names
) -> Iterator[str]:
    run = runs[0]
    planned = {name for each in runs for name in (*each.records, *each.skipped)}
    measured = [each for file in files for each in file.measured]
    scopes = [run.scope, *(each.scope for each in measured)]
    backends = {*BACKENDS, *names.backends, *(scope.backend for scope in scopes)}
    devices = {*_DEVICES, *names.devices, *(scope.device for scope in scopes)}
    closed = run.suite in names.suites and run.suite not in names.open_suites
    models = {*planned, *names.suites.get(run.suite, ())}
    models |= set() if closed else {name for each in measured for name in each.models}
    lowered = {name.lower() for name in models}

    def faults(model: str, scope: Scope, where: str) -> Iterator[str]:
        if model.lower() not in lowered and (closed or nearest(model, models, 0.6)):
            yield str(unknown("model", model, models, where))
        # Any name may be a vendor's, so only one that is nearly a known name is taken for a slip.
        for axis, known in (("device", devices), ("backend", backends)):
            word = getattr(scope, axis)
            if word not in (ANY, *known) and nearest(word, known, 0.65):
                yield str(unknown(axis, word, known, where))

    for file in files:
        for (model, _), rules in file.rules.items():
            for rule in rules:
                yield from faults(model, rule.scope, shown(file.path))
    for where, excuse, scope in read_quarantine(layers):
        if excuse.suite.lower() == run.suite.lower():
            yield from faults(excuse.model, scope, where)
        elif names.suites and excuse.suite.lower() not in map(str.lower, names.suites):
            yield str(unknown("suite", excuse.suite, names.suites, where))
    yield from _lost_rows(run, planned, files)
    for layer in layers:
        yield from _stray_files(layer, run, {run.suite, *names.suites}, bool(names.suites))


def _lost_rows(run: Results, planned: Collection[str], files: Sequence[Baseline]) -> Iterator[str]:
    for file in files:
        for measurement in (each for each in file.measured if each.scope == run.scope):
            for model in (name for name in measurement.models if name in planned):
                if not any(winner(each.rules.get((model, ""), ()), run.scope) for each in files):
                    yield (
                        f"{shown(file.path)}: {model} was accepted in {run.scope}, but has no row "
                        f"for it. Accept it again, or take it out of {file.record_path.name} too."
                    )


def _stray_files(layer: Path, run: Results, suites: set[str], all_known: bool) -> Iterator[str]:
    stems = {"targets", *(file_name(suite).lower() for suite in suites)}
    for path in sorted([*layer.glob("*"), *layer.glob("*/*")]):
        stem, folder = path.name.lower().removesuffix(".csv"), path.parent.name.lower()
        misplaced = path.parent == layer or (
            folder != "default" and nearest(folder, ["default"], 0.7)
        )
        if stem == run.suite.lower() and path.is_file() and misplaced:
            yield f"{shown(path)} is never read. Move it to {shown(layer / run.pin_set)}."
        read = path.suffix.lower() == ".csv" and folder == run.pin_set.lower()
        if read and stem not in stems and (all_known or nearest(stem, suites, 0.6)):
            yield str(unknown("suite", path.stem, suites, shown(path)))
