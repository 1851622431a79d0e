"""What triage found, as a report that ends with the text of an issue for PyTorch."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.records import Record, Status
from compilegate_runner.triage.findings import CODE, DATA, LOCATABLE, SCRIPT, Findings

from ..reports.text import code, markdown_table
from ..store.results import Results
from ..support.files import MEGABYTE, read_text
from ..support.secrets import redact

_STAGES = MappingProxyType(
    {
        "eager": "dynamo, which captures the graph",
        "aot_eager": "AOTAutograd, which functionalises and differentiates it",
        "inductor": "Inductor, which generates its code",
    }
)
_MODEL_FAULTS = (
    *(Status.EAGER_FAIL_TO_RUN, Status.MODEL_FAIL_TO_LOAD, Status.EAGER_1ST_RUN_FAIL),
    *(Status.EAGER_TWO_RUNS_DIFFER, Status.NO_SIGNAL, Status.NOT_RUN, Status.INFRA_ERROR),
)
_MOST_OPS, _KERNEL_LINES, _LOG_LINES = 20, 80, 40


def report(
    folder: Path,
    results: Results,
    statuses: Mapping[str, Record],
    findings: Findings,
    on_newest: str,
) -> str:
    """``statuses`` are those of the whole model, by backend."""
    record, backend = results.models[0], str(results.settings["backend"])
    rows = [[name, each.status, each.cause] for name, each in statuses.items()]
    ladder = markdown_table([["backend", "status", "cause"], *rows])
    if record.status is Status.PASS:
        return f"# {code(record.name)} passes with every backend\n\n{ladder}\n"
    parts = [
        f"# {code(record.name)}: {record.status} with {code(backend)} on {results.scope.device}",
        ladder,
        *_stage(record, backend, statuses, findings),
        *_place(record, findings),
        *_kernel(folder, findings),
        *_reproducer(folder, results, findings, on_newest),
        *_log(folder, record),
    ]
    return "\n\n".join(parts) + "\n"


def variables(results: Results) -> dict[str, str]:
    """Those that the reproducer needs."""
    isa = results.settings.get("isa")
    return {**results.env, **({"ATEN_CPU_CAPABILITY": isa} if isa else {})}


def _stage(
    record: Record, backend: str, statuses: Mapping[str, Record], findings: Findings
) -> Iterator[str]:
    whole = {name: each.status is not Status.PASS for name, each in statuses.items()}
    first = next((name for name, fails in (findings.stages or whole).items() if fails), backend)
    stage = _STAGES.get(first, f"the {code(first)} backend")
    stage = "the model itself, before any compiler" if record.status in _MODEL_FAULTS else stage
    yield f"## The stage\n\nThe first stage to fail is {stage}."
    if findings.bisector:
        yield f"torch's compiler bisector says: {code(findings.bisector)}"
    if helping := [name for name, fails in findings.settings.items() if not fails]:
        yield "The reproducer passes with any one of these settings:"
        yield "\n".join(f"- {code(name)}" for name in helping)
    elif findings.settings:
        yield f"None of the {len(findings.settings)} settings that were tried works around it."


def _place(record: Record, findings: Findings) -> Iterator[str]:
    yield "## The first wrong op"
    if at := findings.culprit:
        op = code(at.op)
        op = f"{code(at.backward)}, the backward of {op}," if findings.in_backward else op
        module = f" in the module {code(at.module)}" if at.module else ""
        yield f"It is {op}{module} at {code(at.place)}:\n\n{_block(at.code, 'python')}"
        if not findings.finished:
            yield "The time limit ended the search, so the fault may lie in one of its neighbours."
        rows = [[each.op, each.module, each.place] for each in findings.ops[-_MOST_OPS:]]
        yield f"The fault needs {len(findings.ops)} of the model's {findings.recorded_ops} ops:"
        yield markdown_table([["op", "module", "line"], *rows])
    elif record.status in LOCATABLE:
        yield f"None was found: {findings.outcome or 'the search did not run to its end'}."
    else:
        yield f"No op is at fault in a {record.status}. {code(record.cause)}"


def _kernel(folder: Path, findings: Findings) -> Iterator[str]:
    if findings.kernel:
        lines = findings.kernel.splitlines()
        cut = [f"... and {len(lines) - _KERNEL_LINES} more lines"] * (len(lines) > _KERNEL_LINES)
        yield f"## The generated kernel\n\n{_block(chr(10).join(lines[:_KERNEL_LINES] + cut))}"
    if (folder / CODE).exists():
        yield f"All of the reproducer's generated code is in {code(CODE)}."
    if any(folder.glob("trace/*.log")):
        yield "The model's own graphs and code are in `trace/`, which `tlparse` opens."


def _reproducer(folder: Path, results: Results, findings: Findings, newest: str) -> Iterator[str]:
    record = results.models[0]
    probe = record.causes[0].probe if record.causes else ""
    yield f"## Replaying the model\n\n{_block(results.replay(record.name, probe), 'sh')}"
    versions = {**results.pins, "python": results.versions.get("python"), **results.hardware}
    rows = [[name, value] for name, value in versions.items() if value and name != "cpu_features"]
    machine = f"### Versions\n\n{markdown_table([['part', 'version'], *rows])}"
    if not (folder / SCRIPT).exists():
        yield machine
        return
    yield "## The reproducer"
    ran = "fails in a fresh process" if findings.reproduced else "**does not reproduce** the fault"
    yield f"{code(SCRIPT)} {ran}: {code(findings.outcome or 'it was not run')}"
    if not findings.finished:
        yield "The time limit ended the shrinking. A larger `--time-limit` may make it smaller."
    if findings.reproduced:
        yield "What follows is ready to be an issue of PyTorch's. Search its issues first."
    op = f" in {code(findings.culprit.op)}" if findings.culprit else ""
    yield f"### Describe the bug\n\n`torch.compile` differs from eager{op}: {code(record.cause)}"
    yield _block(read_text(folder / SCRIPT, 100 * MEGABYTE).rstrip(), "python")
    command = [*(f"{name}={value}" for name, value in variables(results).items()), "python", SCRIPT]
    data = f", beside the attached {code(DATA)}" if (folder / DATA).exists() else ""
    yield f"Run it as {code(shlex.join(command))}{data}. {newest}".rstrip()
    yield f"### Error logs\n\n{_block(findings.outcome)}"
    yield machine


def _log(folder: Path, record: Record) -> Iterator[str]:
    if record.log:
        lines = read_text(folder / record.log, 100 * MEGABYTE).splitlines()[-_LOG_LINES:]
        yield f"## The model's log\n\n{_block(chr(10).join(lines))}"


def _block(text: str, language: str = "") -> str:
    fence = "`" * max(4, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{redact(text)}\n{fence}"
