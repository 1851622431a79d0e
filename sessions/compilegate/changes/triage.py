"""Taking one failing model down the ladder of backends, and writing up what was found."""

from __future__ import annotations

from pathlib import Path

from compilegate_runner.records import Record, Status

from ..catalog.project import Project
from ..catalog.suites import Entry
from ..options.table import Options
from ..reports.text import code, markdown_table
from ..running.bench import bench
from ..store.results import Results
from ..support.errors import UsageError
from ..support.files import read_text, write_text

_LADDER = (
    ("eager", "dynamo, which captures the graph"),
    ("aot_eager", "AOTAutograd, which functionalises and differentiates it"),
    ("inductor", "Inductor, which generates its code"),
)
_MODEL_FAULTS = (
    *(Status.EAGER_FAIL_TO_RUN, Status.MODEL_FAIL_TO_LOAD, Status.EAGER_1ST_RUN_FAIL),
    *(Status.EAGER_TWO_RUNS_DIFFER, Status.NO_SIGNAL, Status.NOT_RUN, Status.INFRA_ERROR),
)


def triage(project: Project, suite: str, user: Options, folder: Path) -> tuple[str, bool]:
    """The report, which is also written to ``folder``, and whether anything failed."""
    if len(user.only) != 1:
        raise UsageError("triage takes one model. Pass --only once.")

    def run(label: str, options: Options) -> tuple[Results, Record]:
        files = Options(output_directory=str(folder), output=f"{label}.csv", cache=False)
        _, results = bench(project, suite, user | options | files, study=True)
        return results, results.models[0]

    own = user.backend
    ladder = [*_LADDER, *([] if own in dict(_LADDER) else [(own, f"the {own} backend")])]
    rows: list[list[object]] = [["backend", "status", "cause"]]
    for rung, (backend, stage) in enumerate(ladder):
        options = user.backend_option if backend == own else ()
        results, record = run(f"rung-{rung}", Options(backend=backend, backend_option=options))
        rows.append([backend, record.status, record.cause])
        if record.status is not Status.PASS:
            stage = (
                "the model itself, before any compiler" if record.status in _MODEL_FAULTS else stage
            )
            break
    else:
        return f"# {code(record.name)} passes with every backend\n\n{markdown_table(rows)}\n", False
    located = "It was not run: it needs a failure of Inductor that leaves its process alive."
    if backend == "inductor" and record.status in (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN):
        _, found = run("bisector", Options(backend=backend, task="bisection"))
        located = code(
            found.measurements.get("located") or f"it gave no answer: {found.status} {found.cause}"
        )
    log = "\n".join(
        read_text(folder / record.log, 10**8).splitlines()[-40:] if record.log else ()
    ).replace("````", "'''")
    entry = project.suite(suite).find(user.only[0])
    machine = [
        [name, value] for name, value in {**results.pins, **results.hardware}.items() if value
    ]
    parts = [
        f"# {code(record.name)}: {record.status} with {code(backend)} on {results.scope.device}",
        f"The first stage to fail is {stage}.",
        markdown_table(rows),
        f"## torch's compiler bisector\n\n{located}",
        f"## Reproducer\n\n````sh\n{results.replay(record.name)}\n````",
        *_script(entry, results, folder),
        *([f"## Log\n\n````\n{log}\n````"] if log else []),
        f"## Versions\n\n{markdown_table([['part', 'version'], *machine])}",
    ]
    report = "\n\n".join(parts) + "\n"
    write_text(folder / "report.md", report)
    return report, True


def _script(entry: Entry, results: Results, folder: Path) -> list[str]:
    """For a factory in a file, a script that needs nothing but torch and that file."""
    place, _, name = entry.model.target.rpartition(":")
    settings = results.settings
    plain = settings["dtype"] == "float32" and settings["backend"] in dict(_LADDER)
    if entry.model.source != "factory" or not place.endswith(".py") or not plain:
        return []
    training, device = settings["mode"] == "training", settings["device"]
    options = f"backend={settings['backend']!r}" + (", dynamic=True" if settings["dynamic"] else "")
    lines = [
        "import copy, runpy, torch, torch._inductor.config",
        "from torch.utils._pytree import tree_leaves, tree_map_only",
        "",
        f"torch.set_num_threads({settings['threads']})",
        f"torch.manual_seed({results.seed})",
        f"torch._inductor.config.freezing = {settings['freezing']}",
        f"module, inputs = runpy.run_path({Path(place).name!r})[{name!r}]()",
        f"inputs = tree_map_only(torch.Tensor, lambda each: each.to({device!r}), inputs)",
        "args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})",
        "results, modular = [], isinstance(module, torch.nn.Module)",
        f"for wrap in (lambda model: model, lambda model: torch.compile(model, {options})):",
        "    model = copy.deepcopy(module)",
        f"    model = model.to({device!r}).train({training}) if modular else model",
        f"    with torch.set_grad_enabled({training}):",
        "        outputs = tree_leaves(wrap(model)(*copy.deepcopy(args), **copy.deepcopy(kwargs)))",
        *(
            ["    sum(each.square().sum() for each in outputs if each.requires_grad).backward()"]
            * training
        ),
        "    results.append([outputs, modular and [p.grad for p in model.parameters()]])",
        "torch.testing.assert_close(results[1], results[0])",
    ]
    script = "\n".join(lines) + "\n"
    write_text(folder / "reproduce.py", script)
    write_text(folder / Path(place).name, read_text(Path(place)))
    variables = f"ATEN_CPU_CAPABILITY={settings['isa']} " if settings["isa"] else ""
    command = code(f"{variables}python reproduce.py")
    how = f"With torch alone, beside {code(Path(place).name)}: {command}"
    return [how, f"````python\n{script}````"]
