"""Print a Markdown table of models by torch version.

After --, say what to run, as for compare. Exits 1 unless every cell is a pass.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.records import Status

from ..catalog.pin_sets import torch_versions
from ..catalog.project import load_project
from ..comparing.workload import Measured, Workload, parse_workload
from ..envs import candidates
from ..options.table import Options
from ..reports.text import code, markdown_table
from ..store.history import Case, status_of
from ..support.console import notice, one_line, say
from ..support.errors import CompilegateError, UsageError
from ..support.files import (
    file_name,
    write_text,
)
from ..support.secrets import redact

EXAMPLES = ('"torch>=2.12" --markdown table.md -- cpu_inductor_mine',)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("versions", help="the releases to try; of each, the newest patch runs")
    add("--nightly", action="store_true", help="also try the newest nightly")
    add("--python", action="append", default=[], metavar="PATH", help="also try its torch")
    add("--markdown", type=Path, metavar="FILE", help="also write the table there")


def run(
    versions: str, nightly: bool, python: list[str], markdown: Path | None, rest: Sequence[str] = ()
) -> int:
    workload = parse_workload(load_project(), rest, "compat")
    table = list(_columns(workload, versions, nightly=nightly, pythons=python))
    if markdown:
        write_text(markdown, _as_markdown(table))
    say(_as_markdown(table).rstrip())
    notice(f"the results are in {workload.folder}")
    cells = (
        its.checks_by_model[case.model] for column in table for case, its in column.measured.items()
    )
    return int(
        any(column.problem for column in table) or set(map(status_of, cells)) != {Status.PASS}
    )


class Column(NamedTuple):
    """``problem`` says why nothing ran under that torch."""

    title: str
    measured: Measured
    problem: str = ""


def _columns(
    workload: Workload, versions: str, *, nightly: bool, pythons: Sequence[str]
) -> Iterator[Column]:
    wanted, pins = torch_versions(versions), workload.pins()
    if wanted is None:
        raise UsageError(f'{versions!r} names no versions of torch. Write "torch>=2.12".')
    known = candidates.releases(pins["torch"], pins.build)
    targets = list(map(str, candidates.newest_patches(known, wanted)))
    if not targets:
        offered = f"{known[0]} to {known[-1]}" if known else "none"
        raise UsageError(f"no release matches {versions}. Your index offers {offered}.")
    for target in [*targets, candidates.NIGHTLY] if nightly else targets:
        notice(f"running with torch {target}")
        try:
            move = candidates.move(pins, "torch", target)
            target = move.pins[0].label
            yield Column(target, workload.run(workload.stage(target, None, move)))
        except CompilegateError as error:
            yield Column(target, {}, str(error))
    for python in pythons:
        try:
            measured = workload.measure(Options(python=python), workload.folder / file_name(python))
            yield Column(f"{next(iter(measured.values())).versions['torch']} (local)", measured)
        except CompilegateError as error:
            yield Column("local", {}, str(error))


def _as_markdown(table: Sequence[Column]) -> str:
    """Without paths or times, so that it can stand in a README."""
    rows = {(case.model, _run(case)): None for column in table for case in column.measured}
    several = len({run for _, run in rows}) > 1
    cells = [{(case.model, _run(case)): case for case in column.measured} for column in table]
    lines: list[list[object]] = [
        [*(["model", "run"] if several else ["model"]), *(f"torch {c.title}" for c in table)]
    ]
    for model, run in sorted(rows) or [("every model", "")]:
        found = (
            _cell(column, at.get((model, run))) for column, at in zip(table, cells, strict=True)
        )
        lines.append([model, run, *found] if several else [model, *found])
    notes = [
        f"- torch {column.title}: {code(_reason(column.problem, 400))}"
        for column in table
        if column.problem
    ]
    return "\n\n".join(filter(None, [markdown_table(lines), "\n".join(notes)])) + "\n"


def _run(case: Case) -> str:
    return f"{case.config}, {case.run}"


def _cell(column: Column, case: Case | None) -> str:
    if case is None:
        return f"not run: {_reason(column.problem, 60)}" if column.problem else ""
    checks = column.measured[case].checks_by_model[case.model]
    for probe, check in checks.items():
        if check.status is not Status.PASS:
            return f"{check.status} in probe {probe}" if probe else str(check.status)
    breaks = checks[""].count("breaks")
    return f"pass, {breaks} graph break{'' if breaks == 1 else 's'}" if breaks else "pass"


def _reason(problem: str, most: int) -> str:
    text = redact(one_line(problem))
    return text if len(text) <= most else f"{text[: most - 3]}..."
