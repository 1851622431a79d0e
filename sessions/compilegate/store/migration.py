"""From version 1 of results and of history to today's. Nothing else knows the old shapes."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from compilegate_runner.records import Status, Trait

from ..gate.checks import (
    COUNTER_OF_COLUMN,
    COUNTS,
    FEWEST_SAMPLES,
    UPSTREAM_BREAKS,
    with_true_breaks,
)
from ..gate.judge import Kind, Rule
from ..gate.worse import SENTENCE, STATUS, default_margin
from ..options.derived import as_values
from ..options.flags import parse_flags
from ..support.errors import UsageError
from ..support.files import file_name

_FIGURES = re.compile(
    r": (?P<measure>RMS error[^:]*?|error at \[.*?\]) is (?P<error>[\d.e+-]+), "
    r"over the bound (?P<bound>[\d.e+-]+)"
)
_TARGET = re.compile(
    r"(\w+) .*(?:its target|the target is) ([\d.e+-]+)(?:, and the least allowed ([\d.]+))?"
    r"|(\w+) is .* has no target: .*|too few samples .*"
)
_RULES = {
    "MISSING_ACCURACY": Rule.MISSING,
    "MISSING_EXPECTED": Rule.REQUIRED,
    "EAGER_FAILED": Rule.NO_GRAPH,
    **dict.fromkeys(["REGRESSION", "INCONCLUSIVE", "WIN"], Rule.TARGET),
}


def results_from_version_1(document: dict[str, Any], path: Path) -> None:
    place, findings = document["place"], document["findings"] or []
    place.setdefault("study", path.parent.name == "sensitivity" and not place["config"])
    document.setdefault("pin_labels", {"torch": document["versions"].get("torch", "")})
    for record in document["models"]:
        if "causes" not in record:
            record["causes"] = [_cause(record["cause"])] if record["cause"] else []
            record["caveats"] = [note for note in record["notes"] if note.endswith("no effect")]
    document["budgets"] = {
        model: {COUNTER_OF_COLUMN[column]: limit for column, limit in limits.items()}
        for model, limits in document["budgets"].items()
    }
    judged = (entry for entry in document.get("targets", findings) if entry["status"] == "pass")
    document["targets"] = {e["name"]: found for e in judged if (found := _targets(e["details"]))}
    for finding in findings:
        _add_reasons(finding, document)
    _add_options(document, place["replay"])
    document["files"] = _files(document, path)


def _cause(sentence: str) -> dict[str, Any]:
    cause: dict[str, Any] = {"text": sentence, "kind": SENTENCE}
    if found := _FIGURES.search(sentence):
        figures = {name: float(found[name]) for name in ("error", "bound")}
        cause.update(figures, measure=found["measure"])
    elif tests := re.match(r"(\d+) failed: ", sentence):
        cause.update(error=int(tests[1]), measure="tests")
    return cause


def _targets(details: list[str]) -> dict[str, tuple[float, float] | None]:
    targets: dict[str, tuple[float, float] | None] = {}
    for found in filter(None, map(_TARGET.fullmatch, details)):
        figure, value, least, untargeted = found.groups()
        if value:
            margin = 1 - float(least) / float(value) if least else default_margin(figure)
            targets[figure] = float(value), margin
        else:
            targets[untargeted or "speedup"] = None
    return targets


def _add_reasons(finding: dict[str, Any], document: dict[str, Any]) -> None:
    if finding["word"] == "EAGER_FAILED":
        finding["status"] = "pass"
    failed = finding["status"] != "pass"
    if failed and finding["kind"] == Kind.FAILED and Status(finding["status"]).has(Trait.LOST):
        finding["kind"] = Kind.INFRASTRUCTURE
    finding["reasons"] = []
    for text in finding["details"] or [""]:
        first, site = text.partition(" ")[0], re.search(r"(?:break|recompile) at (.*?:\d+): ", text)
        rule = Rule.STATUS if failed else Rule.BUDGET if "over its budget" in text else Rule.ROW
        subject = STATUS if failed else COUNTER_OF_COLUMN.get(first, first)
        reason = {"rule": _RULES.get(finding["word"], rule), "kind": finding["kind"], "text": text}
        finding["reasons"].append({**reason, "subject": subject, "place": site[1] if site else ""})
    has_row = document["task"] == "accuracy" and not finding.get("ungated", True)
    targets = document["targets"].get(finding["name"], {})
    finding["held"] = [*(COUNTS if has_row else ()), *filter(targets.get, targets)]
    finding["ungated"] = finding.get("ungated", False) and not failed


def _add_options(document: dict[str, Any], replay: list[str]) -> None:
    """From the replay command, which starts in one of three ways."""
    document["place"]["listed_as"] = replay[2] if replay[:1] == ["nox"] else ""
    document["options"] = {}
    flags = replay[replay.index("--") + 1 :] if document["place"]["config"] else replay[3:]
    with suppress(UsageError):  # a study's flags
        document["options"] = as_values(parse_flags(flags))


def _files(document: dict[str, Any], path: Path) -> list[str]:
    files = [f"{document['name']}.json"] if document["task"] == "cachebench" else []
    if "--explain" in document["command"] and any(model["breaks"] for model in document["models"]):
        files.append(f"{path.stem}_graph_breaks.csv")
    for record in document["models"]:
        code = f"{path.stem}_logs/{file_name(record['name'])}.code"
        files += filter(None, [record["log"]])
        files += (f"{code}/{file.name}" for file in (path.parent / code).glob("*.py"))
    return files


def entry_from_version_1(document: dict[str, Any]) -> None:
    points = document.get("models", {})
    document["models"] = {model: {"": _check(point)} for model, point in points.items()}


def _check(point: dict[str, Any]) -> dict[str, Any]:
    counts = {name: point[name] for name in (UPSTREAM_BREAKS, "recompiles") if name in point}
    check = {"status": point["status"], "counts": with_true_breaks(counts)}
    if "memory" in point:
        figures = zip(("speedup", "low", "high"), point.get("speedup", (0, 0, 0)), strict=True)
        check["speed"] = dict(figures, seconds=0, eager_bytes=0, compiled_bytes=point["memory"])
        check["speed"]["samples"] = FEWEST_SAMPLES if "speedup" in point else 0
    cost = ("compile cost", point["cost"]) if "cost" in point else None
    return {**check, "cost": cost, "seconds": point.get("seconds")}
