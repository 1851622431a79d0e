"""A table of models by torch release."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compilegate_runner.records import Status

from ..catalog.pin_sets import torch_versions
from ..envs import candidates
from ..options.table import Options
from ..reports.text import code, markdown_table
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, UsageError
from ..support.files import file_name
from ..support.secrets import redact
from .workload import Case, Measured, Workload


class Column(NamedTuple):
    """``problem`` says why nothing ran under that torch."""

    title: str
    measured: Measured
    problem: str = ""


def columns(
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
    for target in (*targets, *[candidates.NIGHTLY] * nightly):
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


def all_pass(table: Sequence[Column]) -> bool:
    records = (run.records[case.model] for each in table for case, run in each.measured.items())
    return not any(each.problem for each in table) and all(r.status is Status.PASS for r in records)


def as_markdown(table: Sequence[Column]) -> str:
    """Without paths or times, so that it can stand in a README."""
    rows = {(case.model, _run(case)): None for each in table for case in each.measured}
    several = len({run for _, run in rows}) > 1
    cells = [{(case.model, _run(case)): case for case in each.measured} for each in table]
    lines: list[list[object]] = [
        ["model", *["run"] * several, *(f"torch {c.title}" for c in table)]
    ]
    for model, run in sorted(rows) or [("every model", "")]:
        found = (_cell(each, at.get((model, run))) for each, at in zip(table, cells, strict=True))
        lines.append([model, *[run] * several, *found])
    notes = [
        f"- torch {each.title}: {code(_reason(each.problem, 400))}"
        for each in table
        if each.problem
    ]
    return "\n\n".join(filter(None, [markdown_table(lines), "\n".join(notes)])) + "\n"


def _run(case: Case) -> str:
    return f"{case.config}, {case.run}"


def _cell(column: Column, case: Case | None) -> str:
    if case is None:
        return f"not run: {_reason(column.problem, 60)}" if column.problem else ""
    record = column.measured[case].records[case.model]
    if record.status is not Status.PASS:
        probe = record.causes[0].probe if record.causes else ""
        return f"{record.status} in probe {probe}" if probe else str(record.status)
    breaks = record.counters.get("graph_breaks", 0)
    return f"pass, {breaks} graph break{'s' * (breaks > 1)}" if breaks else "pass"


def _reason(problem: str, most: int) -> str:
    text = redact(one_line(problem))
    return text if len(text) <= most else f"{text[: most - 3]}..."
