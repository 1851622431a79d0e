"""What triage found, as a report. For a fault of PyTorch's, it ends with the text of an issue."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.records import Record, Status, Trait
from compilegate_runner.references import is_reference
from compilegate_runner.triage.findings import CODE, DATA, SCRIPT, WITHOUT_PASSES, Findings

from ..store.results import Results
from ..support.secrets import redact
from .text import code, markdown_table

STAGES = MappingProxyType(
    {
        "eager": "dynamo, which captures the graph",
        "aot_eager": "AOTAutograd, which functionalises and differentiates it",
        "inductor": "Inductor, which generates its code",
    }
)
_TORCHS = re.compile(r"(aot_)?(eager|inductor|ts)|aot_eager_\w+|eager_\w+|export|cudagraphs")
_MOST_OPS, _KERNEL_LINES, _LOG_LINES = 20, 80, 40


def write_up(
    folder: Path,
    results: Results,
    statuses: Mapping[str, Record],
    findings: Findings,
    on_newest: str,
    *,
    attach: bool,
) -> str:
    """``statuses`` are those of the whole model, by backend.

    The issue's text is public, so it has the log and the inputs only if asked to ``attach``.
    """
    record = results.models[0]
    backend = str(record.measurements.get("backend") or results.settings["backend"])
    statuses = {backend: record} if record.measurements.get("backend") else statuses
    rows = [[name, tried.status, tried.cause] for name, tried in statuses.items()]
    ladder = markdown_table([["backend", "status", "cause"], *rows])
    if record.status is Status.PASS:
        return f"# {code(record.name)} passes with every backend\n\n{ladder}\n"
    first = _first_to_fail(backend, statuses, findings)
    own = _own_part(first, results, findings)
    parts = [
        f"# {code(record.name)}: {record.status} with {code(backend)} on {results.scope.device}",
        ladder,
        *_stage(record, own or STAGES.get(first, f"the {code(first)} backend"), findings),
        *_place(record, findings),
        *_kernel(folder, findings),
        *_reproducer(folder, results, findings),
        *(
            _for_its_author(folder, own)
            if own
            else _issue(folder, results, findings, on_newest, attach)
        ),
    ]
    return "\n\n".join(parts) + "\n"


def variables(results: Results) -> dict[str, str]:
    """Those that the reproducer needs."""
    isa = results.settings.get("isa")
    return {**results.env, **({"ATEN_CPU_CAPABILITY": isa} if isa else {})}


def _first_to_fail(backend: str, statuses: Mapping[str, Record], findings: Findings) -> str:
    whole = {name: tried.status is not Status.PASS for name, tried in statuses.items()}
    return next((name for name, fails in (findings.stages or whole).items() if fails), backend)


def _own_part(first: str, results: Results, findings: Findings) -> str:
    """The user's own backend or pass, unless the fault is known to be there without it."""
    if not _TORCHS.fullmatch(first):
        return f"your own backend, {code(first.rpartition('/')[2])}"
    passes = filter(is_reference, results.settings.get("inductor_config", {}).values())
    names = ", ".join(code(reference.rpartition("/")[2]) for reference in passes)
    is_torchs = findings.settings.get(WITHOUT_PASSES) or first in ("eager", "aot_eager")
    return f"your own pass, {names}" if names and not is_torchs else ""


def _for_its_author(folder: Path, own: str) -> Iterator[str]:
    if (folder / SCRIPT).exists():
        yield _block((folder / SCRIPT).read_text("utf-8").rstrip(), "python")
    yield f"Look for the fault in {own}."


def _stage(record: Record, stage: str, findings: Findings) -> Iterator[str]:
    stage = (
        "the model itself, before any compiler" if record.status.has(Trait.UNCOMPILED) else stage
    )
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
        rows = [[call.op, call.module, call.place] for call in findings.ops[-_MOST_OPS:]]
        yield f"The fault needs {len(findings.ops)} of the model's {findings.recorded_ops} ops:"
        yield markdown_table([["op", "module", "line"], *rows])
    elif record.status.has(Trait.LOCATABLE):
        yield f"None was found: {findings.outcome or 'the search did not run to its end'}."
    else:
        yield f"No op is at fault in a {record.status}. {code(record.cause)}"


def _kernel(folder: Path, findings: Findings) -> Iterator[str]:
    if findings.kernel:
        lines = findings.kernel.splitlines()
        if len(lines) > _KERNEL_LINES:
            lines[_KERNEL_LINES:] = [f"... and {len(lines) - _KERNEL_LINES} more lines"]
        yield f"## The generated kernel\n\n{_block(chr(10).join(lines))}"
    if (folder / CODE).exists():
        yield f"All of the reproducer's generated code is in {code(CODE)}."
    if any(folder.glob("trace/*.log")):
        yield "The model's own graphs and code are in `trace/`, which `tlparse` opens."


def _reproducer(folder: Path, results: Results, findings: Findings) -> Iterator[str]:
    record = results.models[0]
    probe = record.causes[0].probe if record.causes else ""
    yield f"## Replaying the model\n\n{_block(results.replay(record.name, probe), 'sh')}"
    if record.log:
        yield f"Its log is {code(record.log)}."
    if not (folder / SCRIPT).exists():
        return
    yield "## The reproducer"
    ran = "fails in a fresh process" if findings.reproduced else "**does not reproduce** the fault"
    yield f"{code(SCRIPT)} {ran}: {code(findings.outcome or 'it was not run')}"
    if not findings.finished:
        yield "The time limit ended the shrinking. A larger `--time-limit` may make it smaller."
    if (folder / DATA).exists():
        yield f"It reads {code(DATA)}, which may hold your data and your weights."


def _issue(
    folder: Path, results: Results, findings: Findings, newest: str, attach: bool
) -> Iterator[str]:
    record = results.models[0]
    if findings.reproduced:
        yield "What follows is ready to be an issue of PyTorch's. Search its issues first."
    if (folder / SCRIPT).exists():
        op = f" in {code(findings.culprit.op)}" if findings.culprit else ""
        yield "### Describe the bug"
        yield f"`torch.compile` differs from eager{op}: {code(record.cause)}"
        yield _block((folder / SCRIPT).read_text("utf-8").rstrip(), "python")
        command = [f"{name}={value}" for name, value in variables(results).items()]
        data = ""
        if (folder / DATA).exists():
            data = f", beside the attached {code(DATA)}" if attach else ". Its inputs are private"
        yield f"Run it as {code(shlex.join([*command, 'python', SCRIPT]))}{data}. {newest}".rstrip()
        yield f"### Error logs\n\n{_block(findings.outcome)}"
    if attach and record.log:
        lines = (folder / record.log).read_text("utf-8").splitlines()[-_LOG_LINES:]
        yield f"### The model's log\n\n{_block(chr(10).join(lines))}"
    versions = {**results.pins, "python": results.versions.get("python"), **results.hardware}
    rows = [[name, value] for name, value in versions.items() if value and name != "cpu_features"]
    yield f"### Versions\n\n{markdown_table([['part', 'version'], *rows])}"


def _block(text: str, language: str = "") -> str:
    fence = "`" * max(4, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{redact(text)}\n{fence}"
