"""Merging results into the baselines, with as few changed lines as the measurements allow."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from compilegate_runner.records import Status, Trait

from ..gate.checks import Check, Name, has_counts
from ..gate.judge import Expected, Finding, Kind, Rule, judge
from ..gate.scope import Scope, revise
from ..gate.worse import site_signature, worse
from ..support.cache import locked
from ..support.console import one_line
from ..support.errors import UsageError
from ..support.files import digest, read_text, shown, write_together
from ..support.sheets import LIMIT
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
        failures = "".join(f"\n  {one_line(failure)}" for failure in self.refused)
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
            found = list(_updates(chosen, layers, files))
            updates = [update for update in found if update.is_among(only)]
            if not updates:
                continue
            if not allow_failures:
                refused += [str(update) for update in updates if update.is_new_failure]
            before = read_text(top.path, LIMIT) if top.path.exists() else ""
            _merge(updates, found, files[:-1], top)
            texts.update(top.texts())
            old, new, name = before.splitlines(), top.table().splitlines(), shown(top.path)
            diff += difflib.unified_diff(old, new, name, name, n=0, lineterm="")
        if not (texts or only):
            raise UsageError("no model in these results was measured. Run them again.")
        if write and not refused:
            write_together(texts)
    return Acceptance("\n".join(diff), tuple(refused))


class _Update(NamedTuple):
    """What one run found in one check, and what today's rows make of that."""

    run: Results
    name: Name
    check: Check
    finding: Finding
    has_row: bool

    def is_among(self, only: str) -> bool:
        if only == "improvements":
            return self.finding.kind is Kind.STALE
        unrecorded = self.check.status is Status.NOT_APPLICABLE and not self.has_row
        return self.finding.ungated or unrecorded or not only

    @property
    def is_new_failure(self) -> bool:
        """A row that says less than the result does may have been for a smaller fault."""
        kinds = {reason.kind for reason in self.finding.reasons if reason.rule is Rule.STATUS}
        return bool(kinds - {Kind.KNOWN, Kind.NOT_RUN, Kind.NOT_APPLICABLE})

    def __str__(self) -> str:
        cause = "".join(map(str, self.check.causes[:1]))
        return f"{self.name[0]} is {self.check.status} in {self.run.scope}: {cause}"


def _updates(
    runs: Sequence[Results], layers: Sequence[Path], files: Sequence[Baseline]
) -> Iterator[_Update]:
    seen: dict[tuple[Name, Scope], Check] = {}
    for run in runs:
        expected = Expected(rows_for(files, run.scope))
        excused = quarantined(layers, [run])  # a quarantine ends; a failure in a row would not
        for name, check in run.checks.items():
            finding, has_row = judge(name, check, expected), name in expected.rows
            # A probe must pass anyway, and what was never checked need not be.
            needs_no_row = (not has_counts(name) and finding.kind is Kind.PASSED) or (
                check.status is Status.NOT_CHECKED and not has_row
            )
            if name[0] in excused or check.status.has(Trait.UNMEASURED) or needs_no_row:
                continue
            row = check.as_row()
            other = seen.setdefault((name, run.scope), row)
            if other.counts != row.counts or worse(other, row) or worse(row, other):
                raise UsageError(
                    f"the results disagree about {name[0]} in {run.scope}. "
                    "Accept one run, or quarantine the model."
                )
            yield _Update(run, name, check, finding, has_row)


def _merge(
    updates: Sequence[_Update], found: Sequence[_Update], below: Sequence[Baseline], top: Baseline
) -> None:
    """No row may widen over a scope in which something else was ``found`` and left out."""
    seen: dict[Name, list[Scope]] = {}
    for update in found:
        seen.setdefault(update.name, []).append(update.run.scope)
    rows: dict[Name, dict[Scope, Check]] = {}
    models: dict[int, tuple[Results, set[str]]] = {}
    for run, name, check, *_ in updates:
        rows.setdefault(name, {})[run.scope] = check.as_row()
        models.setdefault(id(run), (run, set()))[1].add(name[0])
        if known := {*top.breaks.get(name[0], ()), *map(site_signature, check.breaks)}:
            top.breaks[name[0]] = sorted(known)
    for run, measured in models.values():
        _note_versions(top, run, measured)
    scopes = top.measured_scopes()
    for name, checks in rows.items():
        inherited = [layer.rows.get(name, []) for layer in below]
        top.rows[name] = revise(
            top.rows.get(name, []), checks, scopes[name[0]] + seen[name], inherited
        )


def _note_versions(top: Baseline, run: Results, models: set[str]) -> None:
    versions = {name: run.versions[name] for name in _RECORDED_PACKAGES if name in run.versions}
    hardware = run.hardware.get("device_name") or run.hardware.get("cpu", "")
    here = [measurement for measurement in top.measured if measurement.scope == run.scope]
    for measurement in here:
        measurement.models = [model for model in measurement.models if model not in models]
    same = next((m for m in here if (m.versions, m.hardware) == (versions, hardware)), None)
    if same is None:
        top.measured.append(same := Measurement(run.scope, versions, hardware, []))
    same.models = sorted([*same.models, *models])
    top.measured = [measurement for measurement in top.measured if measurement.models]
