"""``nox -s speed -- --small``: what each way of checking one small model costs."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from compilegate.catalog.project import Project
from compilegate.options.table import Options
from compilegate.running.tests import importable
from compilegate.running.workspace import prepare
from compilegate.support import commands
from compilegate.support.cache import scratch_folder
from compilegate.support.console import say, table
from compilegate.support.errors import UsageError

from . import bench

_MODEL = Path(__file__).with_name("small_model.py")
_RATIOS = (
    ("a second check", "a plain script, cold"),
    ("a check with all probes", "a first check"),
    ("assert_compiles", "compiling by hand"),
)


def main(project: Project, user: Options, rounds: int) -> int:
    seconds: dict[str, list[float]] = {}
    for _ in range(rounds):
        for name, each in _round(project, Options(device="cpu") | user):
            seconds.setdefault(name, []).append(each)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    rows = [
        [ours, f"{medians[ours]:.1f}", other, f"{medians[other]:.1f}", f"{ratio:.2f}"]
        for ours, other in _RATIOS
        for ratio in [medians[ours] / medians[other]]
    ]
    say(table([["this", "takes (s)", "where this", "takes (s)", "ratio"], *rows]))
    return 0


def _round(project: Project, user: Options) -> Iterator[tuple[str, float]]:
    with (
        prepare(project, project.suite("custom"), user) as workspace,
        scratch_folder() as scratch,
        importable() as packages,
    ):

        def check(store: str, probes: str) -> float:
            Path(scratch, store).mkdir(exist_ok=True)
            options = Options(only=(f"{_MODEL}:model",), probes=(probes,), output_directory=scratch)
            started = time.monotonic()
            results = bench(project, "custom", user | options, str(Path(scratch, store)))
            if results.models[0].causes:
                raise UsageError("the small model fails, so its time says nothing. Try other pins.")
            return time.monotonic() - started

        def script(way: str) -> tuple[float, float]:
            """The seconds of the whole process, and those that it spent after its imports."""
            own = {"PYTHONPATH": packages, "TORCHINDUCTOR_CACHE_DIR": str(Path(scratch, way))}
            started = time.monotonic()
            command = [str(workspace.env.python), "-P", str(_MODEL), way]
            output = commands.run(command, env={**workspace.env.environ(), **own})
            return time.monotonic() - started, float(output.split()[-1])

        yield "a first check", check("plain", "none")
        yield "a second check", check("plain", "none")
        yield "a check with all probes", check("probed", "all")
        yield from zip(("a plain script, cold", "compiling by hand"), script("hand"), strict=True)
        yield "assert_compiles", script("assertion")[1]
