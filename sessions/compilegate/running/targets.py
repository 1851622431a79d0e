"""A run that is gated on speedup, memory or compile cost, and measured again while in doubt."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from compilegate_runner.records import Record, Status

from ..catalog.configs import Gate
from ..gate import targets as rules
from ..gate.outcomes import Outcome
from ..gate.speed import Speed, ratios
from ..gate.targets import Target
from ..gate.verdict import Finding, Kind
from ..options.derived import scope_of
from ..store.results import Results
from ..store.targets import Key, read_targets, targets_path, update_targets
from ..support.console import notice, say
from ..support.files import shown
from ..upstream.target_files import read_upstream_targets
from .execution import Execution
from .measure import measure
from .recorder import Recorder

_ROUNDS_FOR_A_TARGET = 3


def gates_for(run: Execution) -> tuple[Gate, ...]:
    """Outside a config, a run has targets once they have been accepted."""
    gates: Mapping[str, tuple[Gate, ...]] = {
        "performance": ("speedup", "memory"),
        "compile_cost": ("cost",),
    }
    if run.options.task not in gates:
        return ()
    known = {(key.run, key.name) for path in _paths(run) for key in read_targets(path)}
    recorded = any((_run_name(run), name) in known for name in run.planned.models)
    return gates[run.options.task] if recorded or run.options.accepting else ()


def measure_against_targets(run: Execution) -> Recorder:
    accepting, timed = run.options.accepting, "speedup" in run.planned.run.gate
    rounds: dict[str, list[Record]] = {name: [] for name in run.planned.models}
    for number in range(1, rules.MOST_ROUNDS + 1):
        recorder = measure(run)
        for record in recorder.results.models:
            rounds[record.name].append(record)
        right = {name: its for name, its in rounds.items() if _pooled(its).status is Status.PASS}
        values = {
            key: value
            for its in right.values()
            for key, value in _values(its, run, recorder.results)
        }
        may_repeat = timed and len(right) == len(rounds)
        if accepting:
            if may_repeat and number < _ROUNDS_FOR_A_TARGET:
                continue
            _accept(run, right, values)
        targets = _targets(run, values)
        judged = {name: _judge(its, values, targets) for name, its in right.items()}
        recorder.update(
            models=tuple(map(_pooled, rounds.values())),
            targets=tuple(judged.values()),
            gated_values=tuple(values.items()),
        )
        held = targets.keys() & values.keys()
        doubtful = any(judged[key.name].kind is Kind.INCONCLUSIVE for key in held)
        if accepting or not (may_repeat and doubtful):
            break
        notice("the speedup is in doubt")
    return recorder


def _paths(run: Execution) -> list[Path]:
    layers = run.project.baseline_layers(run.options.baselines)
    return [targets_path(layer, run.workspace.pin_set) for layer in layers]


def _run_name(run: Execution) -> str:
    """The name of `bench`'s output says nothing of what it measured."""
    if run.place.config:
        return run.planned.name
    return f"{run.planned.suite.name} {run.options.task} {scope_of(run.options, run.environ)}"


def _accept(
    run: Execution, rounds: Mapping[str, list[Record]], values: Mapping[Key, float]
) -> None:
    """A target moves to a value that would have failed it only with --accept-failures."""
    targets, accepted, path = _targets(run, values), {}, _paths(run)[-1]
    for key, value in values.items():
        before = f"{targets[key].value:.6g}" if key in targets else "none"
        worse = _judge(rounds[key.name], {key: value}, targets).kind is Kind.FAILED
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


def _values(
    rounds: Sequence[Record], run: Execution, results: Results
) -> Iterator[tuple[Key, float]]:
    outcome, gates = Outcome.of(_pooled(rounds)), run.planned.run.gate
    found: dict[str, float] = dict([outcome.cost] if outcome.cost else [])
    if outcome.speed and "speedup" in gates:
        found["speedup"] = round(outcome.speed.speedup, 4)
    if outcome.speed and "memory" in gates:
        found["compression_ratio"] = round(outcome.speed.compression, 4)
    for metric, value in found.items():
        yield Key(_hardware(results, metric), _run_name(run), rounds[0].name, metric), value


def _pooled(rounds: Sequence[Record]) -> Record:
    """A model that was wrong in any round is wrong. Otherwise, keep every round's samples."""
    last = next((each for each in rounds if each.status is not Status.PASS), rounds[-1])
    if not Speed.of(last):
        return last
    samples = {
        key: [sample for each in rounds for sample in each.measurements[key]]
        for key in ("eager_seconds", "compiled_seconds")
    }
    medians = [statistics.median(ratios(each)) for each in rounds]
    return replace(last, measurements={**last.measurements, **samples, "round_speedups": medians})


def _targets(run: Execution, values: Mapping[Key, float]) -> dict[Key, Target]:
    targets = {key: each for path in _paths(run) for key, each in read_targets(path).items()}
    for theirs in read_upstream_targets(Path(run.options.targets)) if run.options.targets else ():
        same_run = theirs.run is None or theirs.run.output == run.planned.run.output
        for key in values if same_run else ():
            if theirs.metric == key.metric and theirs.name in (key.name, f"{key.name}_{key.run}"):
                usual = rules.default_margin(key.metric)
                targets[key] = Target(
                    theirs.value, usual if theirs.margin is None else theirs.margin
                )
    return targets


def _judge(
    rounds: Sequence[Record], values: Mapping[Key, float], targets: Mapping[Key, Target]
) -> Finding:
    name, rulings = rounds[0].name, []
    for key, value in ((key, value) for key, value in values.items() if key.name == name):
        if key not in targets:
            missing = f"{key.metric} is {value:.6g}, but {key.hardware} has no target"
            rulings.append((Kind.INCONCLUSIVE, f"{missing}: record one with --accept"))
        elif key.metric == "speedup":
            rulings.append(rules.judge_speedup([ratios(each) for each in rounds], targets[key]))
        else:
            rulings.append(rules.judge_exact(key.metric, value, targets[key]))
    rulings = rulings or [(Kind.FAILED, "the run's task does not measure what its gate names")]
    kind = min((kind for kind, _ in rulings), key=lambda kind: kind.rank)
    word = rules.TARGET_WORDS.get(kind, "PASS")
    return Finding(name, kind, word, "pass", tuple(text for _, text in rulings))
