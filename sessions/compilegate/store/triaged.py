"""What triage has left in its folders, beside the results whose failures it looked into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compilegate_runner.triage.findings import FINDINGS, SCRIPT, Findings

from ..support.errors import UsageError
from ..support.files import read_json, read_text, shown
from .results import Results, read_results

PURPOSE = "triage"  # which the name of each folder starts with


@dataclass(frozen=True)
class Triaged:
    """``run`` is triage's own run of the one model."""

    run: Results
    findings: Findings
    reproducer: str

    def explains(self, run: Results, model: str, probe: str) -> bool:
        """Only a failure that was there before it, and at the same commit."""
        own, record = self.run, self.run.models[0]
        same = (own.suite, own.scope, own.commit) == (run.suite, run.scope, run.commit)
        asked = record.name, record.causes[0].probe if record.causes else ""
        is_its = asked in ((model, probe), (run.options_for(model, probe).only[0], ""))
        return same and is_its and own.started >= run.started


def read_findings(folder: Path) -> Findings:
    path = folder / FINDINGS
    try:
        return msgspec.convert(read_json(path), Findings) if path.exists() else Findings()
    except msgspec.ValidationError:
        raise UsageError(f"{shown(path)} is damaged. Remove its folder, or triage again.") from None


def find_triaged(parents: Iterable[Path]) -> list[Triaged]:
    """Those that located an op, the latest first."""
    found = []
    for folder in {folder for parent in parents for folder in parent.glob(f"{PURPOSE}-*/")}:
        runs = filter(None, map(read_results, folder.glob("*.json")))
        run = next((run for run in runs if run.models[0].causes), None)
        if run and (findings := read_findings(folder)).culprit:
            script = folder / SCRIPT
            is_own = script.is_file() and not script.is_symlink()  # a download could link anywhere
            found.append(Triaged(run, findings, read_text(script) if is_own else ""))
    return sorted(found, key=lambda triaged: triaged.run.started, reverse=True)
