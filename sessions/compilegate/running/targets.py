"""A run that is gated on speedup, memory or compile cost, and measured again while in doubt."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from compilegate_runner.protocol import Record, Status

from ..catalog.plan import PlannedRun
from ..catalog.project import Project
from ..catalog.target_files import read_upstream_targets
from ..gate import targets as rules
from ..gate.results import Place, Results
from ..gate.speed import Speed, ratios
from ..gate.targets import Key, Target
from ..gate.verdict import Finding, Kind
from ..support.console import notice, say
from ..support.files import shown
from .bench import baseline_layers, gate, measure
from .setting import Setting

_ROUNDS_FOR_A_TARGET = 3
_WORST_FIRST = (Kind.FAILED, Kind.INCONCLUSIVE, Kind.STALE, Kind.PASSED)


def run_against_targets(
    project: Project, planned: PlannedRun, setting: Setting, csv: Path, place: Place
) -> Results:
    layers = baseline_layers(project, planned.options.baselines)
    paths = [rules.targets_path(layer, setting.pin_set) for layer in layers]
    accepting = planned.options.accept or planned.options.accept_failures
    timed = "speedup" in planned.run.gate
    rounds: dict[str, list[Record]] = {name: [] for name in planned.models}
    for number in range(1, rules.MOST_ROUNDS + 1):
        recorder = measure(project, planned, setting, csv, place)
        results = recorder.results
        for record in results.models:
            rounds[record.name].append(record)
        right = {
            name: each
            for name, each in rounds.items()
            if all(one.status is Status.PASS for one in each)
        }
        values = {
            key: value for each in right.values() for key, value in _values(each, planned, results)
        }
        if accepting:
            if timed and number < _ROUNDS_FOR_A_TARGET and len(right) == len(rounds):
                continue
            _accept(paths, planned, right, values)
        targets = _targets(paths, planned, values)
        judged = {name: _judge(each, values, targets) for name, each in right.items()}
        doubtful = any(
            judged[key.name].kind is Kind.INCONCLUSIVE for key in targets.keys() & values.keys()
        )
        if accepting or not (timed and doubtful and len(right) == len(rounds)):
            break
        notice("the speedup is in doubt")
    recorder.update(models=tuple(_pooled(each) for each in rounds.values()))
    findings = gate(project, planned, recorder).verdict().findings
    recorder.update(
        findings=tuple(judged[each.name] if each.kind is Kind.PASSED else each for each in findings)
    )
    return recorder.results


def _accept(
    paths: Sequence[Path],
    planned: PlannedRun,
    rounds: Mapping[str, list[Record]],
    values: Mapping[Key, float],
) -> None:
    """A target moves to a value that would have failed it only with --accept-failures."""
    targets, accepted = _targets(paths, planned, values), {}
    for key, value in values.items():
        before = f"{targets[key].value:.6g}" if key in targets else "none"
        worse = _judge(rounds[key.name], {key: value}, targets).kind is Kind.FAILED
        if worse and not planned.options.accept_failures:
            say(f"{key.name} {key.metric} stays {before}: {value:.6g} needs --accept-failures")
        else:
            accepted[key] = value
            say(f"{shown(paths[-1])}: {key.name} {key.metric}: {before} -> {value:.6g}")
    rules.update_targets(paths[-1], accepted)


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
    rounds: Sequence[Record], planned: PlannedRun, results: Results
) -> Iterator[tuple[Key, float]]:
    record = _pooled(rounds)
    found: dict[str, float] = {}
    if speed := Speed.of(record):
        by_gate = {
            "speedup": ("speedup", speed.speedup),
            "memory": ("compression_ratio", speed.compression),
        }
        found = {
            by_gate[each][0]: round(by_gate[each][1], 4)
            for each in planned.run.gate
            if each in by_gate
        }
    elif "metric" in record.measurements:
        found = {record.measurements["metric"]: min(record.measurements["counts"])}
    for metric, value in found.items():
        yield Key(_hardware(results, metric), planned.name, record.name, metric), value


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


def _targets(
    paths: Sequence[Path], planned: PlannedRun, values: Mapping[Key, float]
) -> dict[Key, Target]:
    targets = {key: each for path in paths for key, each in rules.read_targets(path).items()}
    for given in (
        read_upstream_targets(Path(planned.options.targets)) if planned.options.targets else ()
    ):
        for key in values:
            same_run = given.run is None or given.run.output == planned.run.output
            if (
                same_run
                and given.metric == key.metric
                and given.name in (key.name, f"{key.name}_{key.run}")
            ):
                margin = rules.default_margin(key.metric) if given.margin is None else given.margin
                targets[key] = Target(given.value, margin)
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
    kind = min((kind for kind, _ in rulings), key=_WORST_FIRST.index)
    word = rules.TARGET_WORDS.get(kind, "PASS")
    return Finding(name, kind, word, "pass", tuple(text for _, text in rulings))
