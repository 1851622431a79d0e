"""A run that is gated on speedup, memory or compile cost, and measured again while in doubt."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.records import Record, Status

from ..catalog.configs import Gate
from ..gate.checks import Speed, ratios
from ..gate.judge import Expected, Kind, Rule, judge
from ..gate.worse import Target, default_margin
from ..options.derived import scope_of
from ..store.results import Results
from ..store.targets import Key, read_targets, targets_path, update_targets
from ..support.console import notice, say
from ..support.files import shown
from ..upstream.target_files import read_upstream_targets
from .execution import Execution
from .measure import measure
from .recorder import Recorder

_ROUNDS_FOR_A_TARGET, _MOST_ROUNDS = 3, 4
_GATES = MappingProxyType({"speedup": "speedup", "compression_ratio": "memory"})  # or else "cost"


def gates_for(run: Execution) -> tuple[Gate, ...]:
    """Outside a config, a run has targets once they have been accepted."""
    gates: Mapping[str, tuple[Gate, ...]] = {
        "performance": ("speedup", "memory"),
        "compile_cost": ("cost",),
    }
    if run.place.config or run.options.task not in gates:
        return run.planned.run.gate
    known = {(key.run, key.name) for path in _paths(run) for key in read_targets(path)}
    recorded = any((_run_name(run), name) in known for name in run.planned.models)
    return gates[run.options.task] if recorded or run.options.accepting else ()


def measure_against_targets(run: Execution, gates: Sequence[Gate]) -> Recorder:
    rounds: dict[str, list[Record]] = {name: [] for name in run.planned.models}
    for number in range(1, _MOST_ROUNDS + 1):
        recorder = measure(run)
        for record in recorder.results.models:
            rounds[record.name].append(record)
        recorder.update(models=tuple(map(_pooled, rounds.values())))
        results = recorder.results
        values = dict(_values(run, results, gates))
        repeatable = any(key.metric == "speedup" for key in values)
        if run.options.accepting:
            if repeatable and number < _ROUNDS_FOR_A_TARGET:
                continue
            _accept(run, results, values)
        known = _targets(run, values)
        targets: dict[str, dict[str, Target | None]] = {name: {} for name in rounds}
        for key in values:
            targets[key.name][key.metric] = known.get(key)
        recorder.update(targets=targets, gated_values=tuple(values.items()))
        kinds = {_ruling(results, key, known[key]) for key in values if key in known}
        if run.options.accepting or Kind.INCONCLUSIVE not in kinds:
            break
        notice("the speedup is in doubt")
    return recorder


def _ruling(results: Results, key: Key, target: Target) -> Kind:
    expected = Expected(targets={key.name: {key.metric: target}})
    finding = judge((key.name, ""), results.checks[key.name, ""], expected)
    return next(reason.kind for reason in finding.reasons if reason.rule is Rule.TARGET)


def _paths(run: Execution) -> list[Path]:
    layers = run.project.baseline_layers(run.options.baselines)
    return [targets_path(layer, run.workspace.pin_set) for layer in layers]


def _run_name(run: Execution) -> str:
    """The name of `bench`'s output says nothing of what it measured."""
    if run.place.config:
        return run.planned.name
    return f"{run.planned.suite.name} {run.options.task} {scope_of(run.options, run.environ)}"


def _accept(run: Execution, results: Results, values: Mapping[Key, float]) -> None:
    """A target moves to a value that would have failed it only with --accept-failures."""
    targets, accepted, path = _targets(run, values), {}, _paths(run)[-1]
    for key, value in values.items():
        before = f"{targets[key].value:.6g}" if key in targets else "none"
        worse = key in targets and _ruling(results, key, targets[key]) is Kind.FAILED
        if worse and not run.options.accept_failures:
            say(f"{key.name} {key.metric} stays {before}: {value:.6g} needs --accept-failures")
        else:
            accepted[key] = value
            say(f"{shown(path)}: {key.name} {key.metric}: {before} -> {value:.6g}")
    if accepted:
        update_targets(path, accepted)


def _hardware(results: Results, metric: str) -> str:
    """Calls are the same on every machine, for one Python; time and instructions are not."""
    python = f"Python {results.versions['python'].rpartition('.')[0]}"
    machine = results.hardware
    if metric == "compile_time_python_call_count":
        return f"{python}, {machine.get('cpu_capability')}"
    processor = f"{machine['cpu']} ({machine['cpu_features'][:6]}), {machine['cores']} cores"
    device = machine.get("device_name") or processor
    return f"{device}, {python}" if metric == "compile_time_instruction_count" else str(device)


def _values(run: Execution, results: Results, gates: Sequence[Gate]) -> Iterator[tuple[Key, float]]:
    for name in results.records:
        for metric, value in results.checks[name, ""].figures.items():
            if _GATES.get(metric, "cost") in gates:
                yield Key(_hardware(results, metric), _run_name(run), name, metric), value


def _pooled(rounds: Sequence[Record]) -> Record:
    """A model that was wrong in any round is wrong. Otherwise, keep every round's samples."""
    last = next((record for record in rounds if record.status is not Status.PASS), rounds[-1])
    if not all(map(Speed.of, rounds)):
        return last
    samples = {
        key: [sample for record in rounds for sample in record.measurements[key]]
        for key in ("eager_seconds", "compiled_seconds")
    }
    medians = [statistics.median(ratios(record)) for record in rounds]
    return replace(last, measurements={**last.measurements, **samples, "round_speedups": medians})


def _targets(run: Execution, values: Mapping[Key, float]) -> dict[Key, Target]:
    targets = {key: target for path in _paths(run) for key, target in read_targets(path).items()}
    if not run.options.targets:
        return targets
    for theirs in read_upstream_targets(Path(run.options.targets)):
        if theirs.run and theirs.run.output != run.planned.run.output:
            continue
        for key in values:
            if theirs.metric == key.metric and theirs.name in (key.name, f"{key.name}_{key.run}"):
                margin = default_margin(key.metric) if theirs.margin is None else theirs.margin
                targets[key] = Target(theirs.value, margin)
    return targets
