"""Upstream's three files of performance targets. Two of them have no header."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..options.table import DTYPES, Options
from ..support.errors import UsageError
from ..support.files import read_text, shown
from ..support.sheets import Sheet, parse_number

_BACKENDS = {"inductor": "inductor", "export-aot-inductor": "aot_inductor"}


@dataclass(frozen=True)
class SmokeRun:
    """Upstream's CPU speedup file says what to run, as well as what to reach."""

    output: str
    options: Options
    env: Mapping[str, str]


@dataclass(frozen=True)
class UpstreamTarget:
    name: str
    metric: str
    value: float
    margin: float | None = None
    run: SmokeRun | None = None


def read_upstream_targets(path: Path) -> list[UpstreamTarget]:
    text = read_text(path)
    if "compression_ratio" in text.lower().replace(" ", "_"):
        sheet = Sheet(path, ("name", "compression_ratio"))
        targets = [
            UpstreamTarget(
                name or "",
                "compression_ratio",
                sheet.number(line, "compression_ratio", ratio) or 0.0,
            )
            for line, (name, ratio) in sheet.rows(("name", "compression_ratio"))
        ]
    else:
        delimiter = max(",;\t", key=text.count)
        rows = enumerate(csv.reader(text.split("\n"), delimiter=delimiter), start=1)
        targets = [
            _positional(cells, delimiter, f"{shown(path)}, line {line}")
            for line, row in rows
            if (cells := [cell.strip() for cell in row if cell.strip()])
            and not cells[0].startswith("#")
        ]
    if not targets or not all(0 < target.value < float("inf") for target in targets):
        raise UsageError(f"{shown(path)} must hold at least one target, and each must be above 0.")
    return targets


def _positional(cells: list[str], delimiter: str, where: str) -> UpstreamTarget:
    try:
        if len(cells) == 4:
            count, margin = (_number(cell, delimiter, where) for cell in cells[2:])
            return UpstreamTarget(cells[0], cells[1], count, margin)
        if len(cells) == 5:  # before mid-2024 there was no backend
            cells.insert(1, "inductor")
        name, backend, dtype, shape, wrapper, target = cells
        if shape not in ("static", "dynamic") or wrapper not in ("default", "cpp"):
            raise ValueError(shape)
        run = _smoke_run(name, backend, dtype, shape, wrapper)
        return UpstreamTarget(name, "speedup", _number(target, delimiter, where), run=run)
    except (ValueError, KeyError):
        raise UsageError(
            f"{where}: write name,backend,dtype,static|dynamic,default|cpp,speedup "
            "or name,metric,count,margin."
        ) from None


def _number(cell: str, delimiter: str, where: str) -> float:
    try:
        return parse_number(cell, delimiter)
    except ValueError as error:
        raise UsageError(f"{where}: {cell[:40]!r} {error}.") from None


def _smoke_run(name: str, backend: str, dtype: str, shape: str, wrapper: str) -> SmokeRun:
    options = Options(mode="inference", task="performance", dtype=DTYPES[DTYPES.index(dtype)])
    options |= Options(device="cpu", repeat=50, only=(name,))
    options |= Options(dynamic_shapes=shape == "dynamic", dynamic_batch_only=shape == "dynamic")
    options |= Options(freezing=True, timeout=9000, backend=_BACKENDS[backend])
    suffix = "_cpp" if wrapper == "cpp" else ""
    output = f"inductor_inference_{name}_{backend}_{dtype}_{shape}{suffix}_cpu_smoketest.csv"
    env = {"TORCHINDUCTOR_CPP_WRAPPER": "1"} if suffix else {}
    return SmokeRun(output.replace("/", "_"), options, env)
