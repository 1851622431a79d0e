"""``nox -s sensitivity``: does the gate catch planted faults, and leave sound backends alone?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from compilegate_runner.protocol import Record, Status

from ..catalog.flags import Parser, add_run_flags
from ..catalog.project import Project
from ..catalog.suites import MODES
from ..running.alone import run_alone
from ..support.console import say, table
from ..support.errors import UsageError
from ..support.files import write_json

_SUITES = ("timm", "huggingface", "torchbench")
_PARTS = ("numeric", "process", "inductor", "precision")
_PROCESS_FAULTS = (
    ("abort", Status.CRASHED),
    ("exit_0", Status.CRASHED),
    ("hang", Status.TIMEOUT),
    ("compilation_disabled", Status.NO_GRAPH),
    ("stale_inputs", Status.FAIL_ACCURACY),
)
_PROCESS_SAMPLE = ("resnet18", "squeezenet1_1", "alexnet")
_HANG_SECONDS = 20
# Convolutional nets of each family, vision transformers, and encoders and decoders of text.
_SAMPLE = (
    *("resnet18", "resnet50", "resnext50_32x4d", "alexnet", "squeezenet1_1", "mobilenet_v2"),
    *("mobilenet_v3_large", "shufflenet_v2_x1_0", "timm_efficientnet", "timm_resnest"),
    *(
        "timm_vovnet",
        "timm_vision_transformer",
        "hf_Albert",
        "hf_DistilBert",
        "hf_GPT2",
        "hf_Whisper",
    ),
)


class Cell(NamedTuple):
    table: str
    model: str
    column: str
    fate: str


@dataclass(frozen=True)
class Study:
    project: Project
    given: Mapping[str, Any]
    suites: Sequence[str]
    folder: Path

    @property
    def modes(self) -> Sequence[str]:
        return [self.given["mode"]] if "mode" in self.given else MODES

    def records(self, suite: str, label: str, **flags: Any) -> Sequence[Record]:
        output = {"output_directory": str(self.folder), "output": f"{label}_{suite}.csv"}
        given = {**self.given, **flags, **output, "cache": False}
        return next(iter(run_alone(self.project, suite, given).values())).models

    def sample(self, usual: Sequence[str], label: str, **flags: Any) -> Iterator[Record]:
        """The usual sample, unless the user named suites or models."""
        if self.suites or "only" in self.given:
            for suite in self.suites or ["torchbench"]:
                yield from self.records(suite, label, **flags)
        else:
            yield from self.records("torchbench", label, only=list(usual), **flags)

    def numeric(self) -> Iterator[Cell]:
        for mode in self.modes:
            for suite in self.suites or (["torchbench"] if "only" in self.given else _SUITES):
                flags = {"task": "sensitivity", "backend": "aot_eager", "dtype": "float32"}
                for record in self.records(suite, f"numeric_{mode}", mode=mode, **flags):
                    yield from _sound_backends(f"Numeric faults, {mode}", record, "aot_eager")
                    for fault, fate in record.measurements.get("faults", {}).items():
                        yield Cell(f"Numeric faults, {mode}", record.name, fault, fate)

    def process(self) -> Iterator[Cell]:
        for mode in self.modes:
            for fault, wanted in _PROCESS_FAULTS:
                flags: dict[str, Any] = {
                    "backend": f"compilegate_runner.faults:{fault}",
                    "mode": mode,
                }
                if fault == "hang":
                    flags["timeout"] = self.given.get("timeout", _HANG_SECONDS)
                for record in self.sample(_PROCESS_SAMPLE, f"{fault}_{mode}", **flags):
                    fate = "caught" if record.status is wanted else "missed"
                    yield Cell(f"Process faults, {mode}", record.name, fault, fate)

    def inductor(self) -> Iterator[Cell]:
        for mode in self.modes:
            flags = {"backend": "inductor", "mode": mode, "dtype": "float32"}
            for record in self.sample(_SAMPLE, f"inductor_{mode}", **flags):
                yield Cell("False alarms under Inductor", record.name, mode, _sound(record.status))

    def precision(self) -> Iterator[Cell]:
        for dtype, mode in (("bfloat16", "inference"), ("amp", "training")):
            flags = {"task": "sensitivity", "backend": "aot_eager", "mode": mode, "dtype": dtype}
            for record in self.sample(_SAMPLE, dtype, **flags) if mode in self.modes else ():
                if "faults" in record.measurements:  # it always runs in a wider type
                    continue
                error = record.measurements.get("smallest_error_caught")
                fate = (
                    f"{error:.2%}" if error else "missed" if record.measurements else "not judged"
                )
                yield Cell("Smallest scale error caught", record.name, f"{dtype} {mode}", fate)


def _sound(status: str) -> str:
    fates = {Status.PASS: "pass", Status.NOT_RUN: "not run", Status.FAIL_ACCURACY: "false alarm"}
    return fates.get(Status(status), "not judged")


def _sound_backends(title: str, record: Record, backend: str) -> Iterator[Cell]:
    for name, status in record.measurements.get("sound", {backend: record.status}).items():
        yield Cell(title, record.name, name, _sound(status))


def _grid(cells: Sequence[Cell]) -> str:
    columns = list(dict.fromkeys(each.column for each in cells))
    fates = {(each.model, each.column): each.fate for each in cells}
    models = dict.fromkeys(each.model for each in cells)
    rows = [[model, *(fates.get((model, column), "-") for column in columns)] for model in models]
    return table([["model", *columns], *rows])


def main(project: Project, arguments: Sequence[str]) -> int:
    parser = Parser(prog="nox -s sensitivity --")
    parser.add_argument("--part", action="append", choices=_PARTS, help="default: all four")
    parser.add_argument("--suite", action="append", help="default: the three built-in ones")
    add_run_flags(parser, session=False)
    given = vars(parser.parse_args(arguments))
    parts, suites = given.pop("part") or _PARTS, given.pop("suite") or ()
    if given.keys() & {"backend", "task", "dtype"}:
        raise UsageError("this session chooses its own backends and dtypes. Choose with --part.")
    folder = Path(given.get("output_directory", project.results), "sensitivity")
    study = Study(project, given, suites, folder)
    cells = [cell for part in dict.fromkeys(parts) for cell in getattr(study, part)()]
    write_json(
        folder / "sensitivity.json", {"version": 1, "cells": [each._asdict() for each in cells]}
    )
    for title in dict.fromkeys(each.table for each in cells):
        say(f"\n{title}\n{_grid([each for each in cells if each.table == title])}")
    fates = Counter(each.fate for each in cells)
    kinds = (
        "caught",
        "missed",
        "rounding",
        "no effect",
        "pass",
        "false alarm",
        "not judged",
        "not run",
    )
    if any(fates[kind] for kind in kinds):
        say("\n" + ", ".join(f"{kind}: {fates[kind]}" for kind in kinds))
    return int(any(fates[kind] for kind in ("missed", "false alarm", "not judged")))
