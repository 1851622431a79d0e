"""``nox -s sensitivity``: does the gate catch planted faults, and leave sound backends alone?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path
from typing import NamedTuple

from compilegate.catalog.project import Project
from compilegate.options.flags import Parser, add_flags, split_options
from compilegate.options.table import MODES, Dtype, Mode, Options
from compilegate.running.folders import beside_results
from compilegate.support.console import say, table
from compilegate.support.errors import UsageError
from compilegate.support.files import write_json
from compilegate_runner.records import Record, Status

from . import bench

_PLANTED = Path(__file__).resolve().parents[1] / "planted"
_TASK = f"{_PLANTED}/task.py:run"
_SUITES = ("timm", "huggingface", "torchbench")
_PARTS = (
    "numeric",
    "process",
    "inductor",
    "precision",
    "layers",
    "operators",
    "recorded",
    "builds",
)
_ROWS_FOR_AN_OP = 3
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
_SMALL = {
    "timm": ("mobilenetv2_100", "deit_tiny_patch16_224.fb_in1k"),
    "huggingface": ("DistilBertForMaskedLM", "ElectraForCausalLM"),
    "torchbench": ("resnet18", "hf_Whisper"),
}
_CPU_CONFIGS = {
    "plain": Options(),
    "freezing": Options(freezing=True),
    "amp_freezing": Options(dtype="amp", freezing=True),
    "dynamic": Options(dynamic_batch_only=True),
}


class Cell(NamedTuple):
    table: str
    model: str
    column: str
    fate: str


@dataclass(frozen=True)
class Study:
    project: Project
    user: Options
    suites: Sequence[str]
    folder: Path

    @property
    def modes(self) -> Sequence[Mode]:
        return [self.user.mode] if self.user.chose("mode") else MODES

    def records(self, suite: str, label: str, options: Options) -> Sequence[Record]:
        files = Options(
            output_directory=str(self.folder), output=f"{label}_{suite}.csv", cache=False
        )
        return bench(self.project, suite, self.user | options | files).models

    def sample(self, usual: tuple[str, ...], label: str, options: Options) -> Iterator[Record]:
        """The usual sample, unless the user named suites or models."""
        if not (self.suites or self.user.only):
            options |= Options(only=usual)
        for suite in self.suites or ["torchbench"]:
            yield from self.records(suite, label, options)

    def numeric(self) -> Iterator[Cell]:
        for mode in self.modes:
            for suite in self.suites or (["torchbench"] if self.user.only else _SUITES):
                options = Options(task=_TASK, backend="aot_eager", dtype="float32", mode=mode)
                for record in self.records(suite, f"numeric_{mode}", options):
                    yield from _sound_backends(f"Numeric faults, {mode}", record, "aot_eager")
                    for fault, fate in record.measurements.get("faults", {}).items():
                        yield Cell(f"Numeric faults, {mode}", record.name, fault, fate)

    def process(self) -> Iterator[Cell]:
        for mode in self.modes:
            for fault, wanted in _PROCESS_FAULTS:
                options = Options(backend=f"{_PLANTED}/faults.py:{fault}", mode=mode)
                if fault == "hang" and not self.user.chose("timeout"):
                    options |= Options(timeout=_HANG_SECONDS)
                for record in self.sample(_PROCESS_SAMPLE, f"{fault}_{mode}", options):
                    fate = "caught" if record.status is wanted else "missed"
                    yield Cell(f"Process faults, {mode}", record.name, fault, fate)

    def inductor(self) -> Iterator[Cell]:
        for mode in self.modes:
            options = Options(backend="inductor", mode=mode, dtype="float32")
            for record in self.sample(_SAMPLE, f"inductor_{mode}", options):
                yield Cell("False alarms under Inductor", record.name, mode, _sound(record.status))

    def precision(self) -> Iterator[Cell]:
        settings: dict[Dtype, Mode] = {"bfloat16": "inference", "amp": "training"}
        for dtype, mode in settings.items():
            options = Options(task=_TASK, backend="aot_eager", mode=mode, dtype=dtype)
            for record in self.sample(_SAMPLE, dtype, options) if mode in self.modes else ():
                if "faults" in record.measurements:  # it always runs in a wider type
                    continue
                error = record.measurements.get("smallest_error_caught")
                fate = (
                    f"{error:.2%}" if error else "missed" if record.measurements else "not judged"
                )
                yield Cell("Smallest scale error caught", record.name, f"{dtype} {mode}", fate)
                yield from _sound_backends(f"False alarms in {dtype}", record, "aot_eager")

    def layers(self) -> Iterator[Cell]:
        title, plain = "One layer 3% off, in bfloat16", Options(mode="inference", dtype="bfloat16")
        probed = plain | Options(probes=("layers",))
        for record in self.sample(_SAMPLE, "layer_off", probed | Options(task=_TASK)):
            yield Cell(title, record.name, "layer", record.measurements.get("layer", "-"))
            yield Cell(title, record.name, "fate", record.measurements.get("fate", "not judged"))
        cold = Options(backend="inductor", kernel_cache=False)
        alone = {each.name: each for each in self.sample(_SAMPLE, "no_layers", plain | cold)}
        for record in self.sample(_SAMPLE, "layers", probed | cold):
            yield Cell(title, record.name, "inductor", _sound(record.status))
            if seconds := alone[record.name].timings.get("total"):
                yield Cell(title, record.name, "time", f"{record.timings['total'] / seconds:.1f}x")

    def operators(self) -> Iterator[Cell]:
        """Each fault meets only a few of the suite's ops, so this is the least that it catches."""
        task = Options(task=f"{_PLANTED}/operators.py:run", backend="aot_eager")
        (first,) = self.records("ops", "listing", task | Options(only=("abs",)))
        waiting = list(first.measurements["planted"])
        for mode in MODES:
            plain = Options(backend="eager", mode=mode, output_directory=str(self.folder))
            covered = bench(self.project, "ops", self.user | plain).models
            faults = [fault for fault in waiting if mode == "training" or " " in fault]
            rows = sorted({row for fault in faults for row in _reaching(fault, covered)})
            options = task | Options(mode=mode, only=tuple(rows))
            for record in self.records("ops", f"operators_{mode}", options) if rows else ():
                for fault in set(waiting).intersection(record.measurements.get("caught", ())):
                    waiting.remove(fault)
                    yield Cell("One op wrong", fault, "fate", "caught")
                    yield Cell("One op wrong", fault, "by", f"{record.name} in {mode}")
        yield from (Cell("One op wrong", fault, "fate", "missed") for fault in waiting)

    def recorded(self) -> Iterator[Cell]:
        options = Options(backend=f"{_PLANTED}/operators.py:wrong_product", mode="inference")
        for record in self.records("recorded", "product", options) if self.user.recording else ():
            if record.status is Status.NOT_CHECKED:
                fate = "not run"
            elif "aten.mul" in record.effects.get("operators", ()):
                fate = "caught" if record.status is Status.FAIL_ACCURACY else "missed"
            else:
                fate = _sound(record.status)
            yield Cell("Recorded calls, with products 1% off", record.name, "fate", fate)

    def builds(self) -> Iterator[Cell]:
        """Two models of each suite, or all of a suite that is named."""
        task = Options(task=f"{_PLANTED}/builds.py:run", backend="inductor", device="cpu")
        fates = {Status.PASS: "same bits", Status.FAIL_ACCURACY: "other bits"}
        for suite, (name, options) in product(self.suites or _SUITES, _CPU_CONFIGS.items()):
            if not (self.suites or self.user.only):
                options |= Options(only=_SMALL[suite])
            for record in self.records(suite, f"builds_{name}", task | options):
                fate = fates.get(record.status, "not judged")
                yield Cell("Kernels built together and apart", record.name, name, fate)


def _reaching(fault: str, covered: Sequence[Record]) -> list[str]:
    """The ops of the suite that reach the fault's, those that are named most like it first."""
    op = fault.split()[0].removeprefix("aten.").removesuffix("_backward")
    names = [one.name for one in covered if f"aten.{op}" in one.effects.get("operators", ())]
    bare = {name: name.removeprefix("nn.functional.") for name in names}
    names.sort(key=lambda name: -SequenceMatcher(None, op, bare[name]).ratio())
    return names[:_ROWS_FOR_AN_OP]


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


def parser() -> Parser:
    purpose = "Plant faults through wrong backends, and show which are caught."
    made = Parser(prog="nox -s sensitivity --", description=purpose)
    made.add_argument(
        "--part", action="append", choices=_PARTS, help="run this part (default: all)"
    )
    made.add_argument("--suite", action="append", help="use this suite (default: the main three)")
    add_flags(made)
    return made


def main(project: Project, arguments: Sequence[str]) -> int:
    user, own = split_options(parser().parse_args(arguments))
    parts, suites = own["part"] or _PARTS, own["suite"] or ()
    if user.chose(
        "backend", "task", "dtype", "probes", "kernel_cache", "accept", "accept_failures"
    ):
        raise UsageError(
            "this session picks its backends and dtypes, and accepts nothing. Use --part."
        )
    folder = beside_results(project, user) / "sensitivity"
    study = Study(project, user, suites, folder)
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
        "misnamed",
        "rounding",
        "no effect",
        "pass",
        "false alarm",
        "not judged",
        "not run",
        "same bits",
        "other bits",
    )
    if any(fates[kind] for kind in kinds):
        say("\n" + ", ".join(f"{kind}: {fates[kind]}" for kind in kinds))
    wrong = ("missed", "misnamed", "false alarm", "not judged", "other bits")
    return int(any(fates[kind] for kind in wrong))
