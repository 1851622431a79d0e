"""Merging results into the baselines, with as few changed lines as the measurements allow."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from compilegate_runner.records import NOT_MEASURED, Cause, Status

from ..gate.outcomes import Check, Outcome, outcomes_of
from ..gate.rows import revise
from ..gate.rules import Expectations, break_signature, judge
from ..gate.scope import Scope
from ..gate.verdict import Kind
from ..gate.worse import signature, worse
from ..support.cache import locked
from ..support.console import one_line
from ..support.errors import UsageError
from ..support.files import MEGABYTE, digest, read_text, shown, write_together
from .baselines import Baseline, Measurement, baseline_path, read_baseline, rows_for
from .quarantine import quarantined
from .results import Results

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

    def report(self) -> str:
        if not self.refused:
            return self.diff or "The baselines already match these results."
        failures = "".join(f"\n  {one_line(each)}" for each in self.refused)
        remedy = "Pass --accept-failures to accept new failures"
        return f"{self.diff}\nNothing was written. {remedy}:{failures}"


def accept(
    runs: Sequence[Results],
    layers: Sequence[Path],
    *,
    allow_failures: bool = False,
    only: Literal["", "improvements", "missing"] = "",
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
            files = [read_baseline(baseline_path(layer, *key)) for layer in layers]
            chosen, top = [run for run in runs if (run.pin_set, run.suite) == key], files[-1]
            for file in files:
                file.respell([name for run in chosen for name in run.records])
            found = list(_news(chosen, layers, files))
            news = [each for each in found if each.is_among(only)]
            if not news:
                continue
            refused += [str(each) for each in news if each.is_new_failure and not allow_failures]
            before = read_text(top.path, 32 * MEGABYTE) if top.path.exists() else ""
            _merge(news, found, files[:-1], top)
            texts.update(top.texts())
            old, new, name = before.splitlines(), top.table().splitlines(), shown(top.path)
            diff += difflib.unified_diff(old, new, name, name, n=0, lineterm="")
        if not (texts or only):
            raise UsageError("no model in these results was measured. Run them again.")
        if write and not refused:
            write_together(texts)
    return Acceptance("\n".join(diff), tuple(refused))


class _News(NamedTuple):
    """What one run found in one check, and what today's rows make of that."""

    run: Results
    check: Check
    outcome: Outcome
    kind: Kind
    has_row: bool

    def is_among(self, only: str) -> bool:
        missing = self.kind is Kind.PASSED and not self.has_row
        return {"": True, "improvements": self.kind is Kind.STALE, "missing": missing}[only]

    @property
    def row(self) -> Outcome:
        if self.outcome.status is Status.PASS:
            return Outcome(*self.outcome[:5])
        causes = self.outcome.causes
        if causes and causes[0].kind == "sentence":
            causes = (Cause(signature(causes[0].text), "sentence"),)
        return Outcome(self.outcome.status, causes=causes)

    @property
    def is_new_failure(self) -> bool:
        return self.outcome.status is not Status.PASS and self.kind is Kind.FAILED

    def __str__(self) -> str:
        cause = "".join(map(str, self.outcome.causes[:1]))
        return f"{self.check[0]} is {self.outcome.status} in {self.run.scope}: {cause}"


def _news(
    runs: Sequence[Results], layers: Sequence[Path], files: Sequence[Baseline]
) -> Iterator[_News]:
    seen: dict[tuple[Check, Scope], Outcome] = {}
    for run in runs:
        expected = Expectations(rows_for(files, run.scope))
        excused = quarantined(layers, [run])  # a quarantine ends; a failure in a row would not
        for check, found in outcomes_of(run.models).items():
            outcome = found.for_a_row()
            kind = judge(check, outcome, expected).kind
            news = _News(run, check, outcome, kind, check in expected.rows)
            needs_no_row = check[1] and news.kind is Kind.PASSED  # a probe must pass anyway
            if check[0] in excused or outcome.status in NOT_MEASURED or needs_no_row:
                continue
            other = seen.setdefault((check, run.scope), news.row)
            if other[:5] != news.row[:5] or worse(other, news.row) or worse(news.row, other):
                raise UsageError(
                    f"the results disagree about {check[0]} in {run.scope}. "
                    "Accept one run, or quarantine the model."
                )
            yield news


def _merge(
    news: Sequence[_News], found: Sequence[_News], below: Sequence[Baseline], top: Baseline
) -> None:
    """No row may widen over a scope in which something else was ``found`` and left out."""
    seen: dict[Check, list[Scope]] = {}
    for each in found:
        seen.setdefault(each.check, []).append(each.run.scope)
    rows: dict[Check, dict[Scope, Outcome]] = {}
    for each in news:
        model = each.check[0]
        rows.setdefault(each.check, {})[each.run.scope] = each.row
        if known := {*top.breaks.get(model, ()), *map(break_signature, each.outcome.breaks)}:
            top.breaks[model] = sorted(known)
        _note_versions(top, each.run, model)
    for check, outcomes in rows.items():
        inherited = [layer.rules.get(check, []) for layer in below]
        measured = [*top.measured_scopes(check[0]), *seen[check]]
        top.rules[check] = revise(top.rules.get(check, []), outcomes, measured, inherited)


def _note_versions(top: Baseline, run: Results, model: str) -> None:
    versions = {name: run.versions[name] for name in _RECORDED_PACKAGES if name in run.versions}
    hardware = run.hardware.get("device_name") or run.hardware.get("cpu", "")
    here = [each for each in top.measured if each.scope == run.scope]
    for each in here:
        each.models = [name for name in each.models if name != model]
    same = next((m for m in here if (m.versions, m.hardware) == (versions, hardware)), None)
    if same is None:
        top.measured.append(same := Measurement(run.scope, versions, hardware, []))
    same.models = sorted([*same.models, model])
    top.measured = [each for each in top.measured if each.models]
