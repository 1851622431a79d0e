"""Merging results into the baselines, with as few changed lines as the measurements allow."""

from __future__ import annotations

import datetime
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compilegate_runner.protocol import Record, Status

from ..support.console import one_line, redact
from ..support.errors import UsageError
from ..support.files import MEGABYTE, digest, locked, read_text, shown, write_together
from .baselines import Baseline, Rule, baseline_path, expectations, read_baseline, winner
from .outcomes import Outcome, respelt
from .quarantine import quarantined
from .results import Results
from .rules import Context, break_signature, judge
from .scope import Scope, cause_signature
from .verdict import Kind

_NOT_MEASURED = (Status.NOT_RUN, Status.UNFINISHED, Status.INFRA_ERROR)
_RECORDED_PACKAGES = (
    "python",
    "torch",
    "torchvision",
    "triton",
    "timm",
    "transformers",
    "torchbench",
)


@dataclass(frozen=True)
class Acceptance:
    diff: str
    refused: tuple[str, ...]

    def report(self, flag: str) -> str:
        if not self.refused:
            return self.diff or "The baselines already match these results."
        failures = "".join(f"\n  {one_line(each)}" for each in self.refused)
        return f"{self.diff}\nNothing was written. Pass {flag} to accept new failures:{failures}"


def accept(
    runs: Sequence[Results],
    layers: Sequence[Path],
    *,
    allow_failures: bool = False,
    only_improvements: bool = False,
    write: bool = True,
) -> Acceptance:
    """Update the last layer. If any new failure is refused, nothing is written."""
    runs = [run for run in runs if run.task == "accuracy"]
    if not runs:
        raise UsageError("there are no accuracy results to accept. Name a session's results.")
    texts: dict[Path, str] = {}
    diff: list[str] = []
    refused: list[str] = []
    with locked(f"baselines-{digest(layers[-1].resolve())}", "another accept"):
        for key in sorted({(run.pin_set, run.suite) for run in runs}):
            *below, top = (read_baseline(baseline_path(layer, *key)) for layer in layers)
            before = read_text(top.path, 32 * MEGABYTE) if top.path.exists() else ""
            chosen = [run for run in runs if (run.pin_set, run.suite) == key]
            _match_spelling([*below, top], chosen)
            steady = [_without_quarantined(run, layers) for run in chosen]
            measured = list(_measured(steady, [*below, top], only_improvements))
            if not allow_failures:
                refused += _new_failures(measured, [*below, top])
            _merge(measured, below, top)
            if measured:
                texts.update({path: redact(text) for path, text in top.texts().items()})
                old, new, name = before.splitlines(), top.table().splitlines(), shown(top.path)
                diff += difflib.unified_diff(old, new, name, name, n=0, lineterm="")
        if not (texts or only_improvements):
            raise UsageError("no model in these results was measured. Run them again.")
        if write and not refused:
            write_together(texts)
    return Acceptance("\n".join(diff), tuple(refused))


def _match_spelling(layers: Sequence[Baseline], runs: Sequence[Results]) -> None:
    names = [name for run in runs for name in run.records]
    for layer in layers:
        layer.rules = respelt(layer.rules, names)
        layer.other_cells = respelt(layer.other_cells, names)


def _without_quarantined(run: Results, layers: Sequence[Path]) -> Results:
    """A quarantine ends; a failure written into the baseline would not."""
    excused = quarantined(layers, run.suite, run.scope, datetime.date.today())
    return replace(run, models=tuple(each for each in run.models if each.name not in excused))


def _as_expected(record: Record) -> Outcome:
    if record.status is Status.PASS:
        return Outcome.of(record)._replace(unique_graphs=None, cause="")
    return Outcome(record.status, cause=cause_signature(record.cause))


def _measured(
    runs: Sequence[Results], layers: Sequence[Baseline], only_improvements: bool
) -> Iterator[tuple[Results, Record]]:
    seen: dict[tuple[str, Scope], Outcome] = {}
    for run in runs:
        expected = expectations(layers, run.scope)
        for record in (each for each in run.models if each.status not in _NOT_MEASURED):
            outcome = _as_expected(record)
            if seen.setdefault((record.name, run.scope), outcome) != outcome:
                raise UsageError(
                    f"the results disagree about {record.name} in {run.scope}. "
                    "Accept one run, or quarantine the model."
                )
            kind = judge(record.name, outcome, expected.get(record.name), Context()).kind
            if kind is Kind.STALE or not only_improvements:
                yield run, record


def _new_failures(
    measured: Sequence[tuple[Results, Record]], layers: Sequence[Baseline]
) -> Iterator[str]:
    expected = {run.scope: expectations(layers, run.scope) for run, _ in measured}
    for run, record in measured:
        finding = judge(
            record.name, Outcome.of(record), expected[run.scope].get(record.name), Context()
        )
        if record.status is not Status.PASS and finding.kind is Kind.FAILED:
            yield f"{record.name} is {record.status} in {run.scope}: {record.cause}"


def _merge(
    measured: Sequence[tuple[Results, Record]], below: Sequence[Baseline], top: Baseline
) -> None:
    news: dict[str, dict[Scope, Outcome]] = {}
    for run, record in measured:
        news.setdefault(record.name, {})[run.scope] = _as_expected(record)
        known = {*top.breaks.get(record.name, ()), *map(break_signature, record.breaks)}
        if known:
            top.breaks[record.name] = sorted(known)
        _note_versions(top, run, record.name)
    for name, outcomes in news.items():
        inherited = [layer.rules.get(name, []) for layer in below]
        rules = revise(top.rules.get(name, []), outcomes, top.measured_scopes(name), inherited)
        top.rules[name] = rules


def revise(
    rules: Sequence[Rule],
    news: Mapping[Scope, Outcome],
    measured: Sequence[Scope],
    inherited: Sequence[Sequence[Rule]] = (),
) -> list[Rule]:
    """One model's rules, changed so that each scope in ``news`` gets its outcome.

    Every other measured scope keeps what it had. A passing row widens only along the axes on
    which measurements agreed; a failure never widens, so it excuses nothing that was not seen.
    """

    def outcome(candidate: Sequence[Rule], scope: Scope) -> Outcome | None:
        found = (winner(layer, scope) for layer in (candidate, *reversed(inherited)))
        return next((rule.outcome for rule in found if rule), None)

    truth = {scope: outcome(rules, scope) for scope in (*measured, *news)}

    def holds(candidate: Sequence[Rule]) -> bool:
        """A scope whose turn is yet to come may have its old outcome or its new one."""
        return len({rule.scope for rule in candidate}) == len(candidate) and all(
            outcome(candidate, scope) in (each, news.get(scope, each))
            for scope, each in truth.items()
        )

    rules = list(rules)
    for scope, new in sorted(news.items()):
        truth[scope] = new
        if outcome(rules, scope) == new:
            continue
        others = [rule for rule in rules if rule.scope != scope]
        options = _generalisations(others, scope, new) if new.status is Status.PASS else ()
        rules = next((each for each in options if holds(each)), [*others, Rule(scope, new)])
        # An exact row that now repeats a wider one says nothing.
        for rule in [each for each in rules if each.scope in truth and each.outcome == new]:
            fewer = [each for each in rules if each != rule]
            rules = fewer if holds(fewer) else rules
    return rules


def _generalisations(rules: list[Rule], scope: Scope, new: Outcome) -> Iterator[list[Rule]]:
    """Ways to give a scope its outcome without a new line: none needed, an edit, or a widening."""
    yield rules
    covering = winner(rules, scope)
    for index, rule in enumerate(rules):
        if rule == covering and rule.outcome.status is Status.PASS:
            yield [*rules[:index], Rule(rule.scope, new), *rules[index + 1 :]]
    for index, rule in enumerate(rules):
        if rule.outcome == new and covering is None:
            yield [*rules[:index], Rule(rule.scope.widened_to(scope), new), *rules[index + 1 :]]


def _note_versions(top: Baseline, run: Results, model: str) -> None:
    versions = {name: run.versions[name] for name in _RECORDED_PACKAGES if name in run.versions}
    hardware = run.hardware.get("device_name") or run.hardware.get("cpu", "")
    entry = {"scope": run.scope._asdict(), "versions": versions, "hardware": hardware}
    for each in top.measured:
        if each["scope"] == entry["scope"]:
            each["models"] = [name for name in each["models"] if name != model]
    same = next((each for each in top.measured if entry.items() <= each.items()), None)
    if same is None:
        same = {**entry, "models": []}
        top.measured.append(same)
    same["models"] = sorted([*same["models"], model])
    top.measured = [each for each in top.measured if each["models"]]
