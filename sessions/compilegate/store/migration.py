"""Filling in what the first release's results lack. They gave each cause as a sentence."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ..gate.targets import TARGET_WORDS

_FIGURES = re.compile(
    r": (?P<measure>RMS error[^:]*?|error at \[.*?\]) is (?P<error>[\d.e+-]+), "
    r"over the bound (?P<bound>[\d.e+-]+)"
)


def fill_in(document: dict[str, Any], path: Path) -> dict[str, Any]:
    for record in document["models"]:
        if "causes" not in record:
            record["causes"] = [_cause(record["cause"])] if record.get("cause") else []
            notes = record.get("notes", ())
            record["caveats"] = [note for note in notes if note.endswith(" had no effect")]
    place = document["place"]
    if "targets" not in document:
        findings = document["findings"] or ()
        document["targets"] = [each for each in findings if each["word"] in TARGET_WORDS.values()]
        place["study"] = path.parent.name == "sensitivity" and not place["config"]
    return document


def _cause(sentence: str) -> dict[str, Any]:
    cause: dict[str, Any] = {"text": sentence, "kind": "sentence"}
    if found := _FIGURES.search(sentence):
        figures = {name: float(found[name]) for name in ("error", "bound")}
        cause.update(figures, measure=found["measure"])
    elif tests := re.match(r"(\d+) failed: ", sentence):
        cause.update(error=int(tests[1]), measure="tests")
    return cause
