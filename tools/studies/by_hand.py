"""What compilegate costs, beside what its users would otherwise do by hand."""

from __future__ import annotations

import resource
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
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

_SCRIPTS = Path(__file__).resolve().parents[1] / "timed"
_EVERY = 35  # so many of the suite's ops give one to the benchmark
Ways = Iterator[tuple[str, Callable[[], object]]]


def small_modules(project: Project, user: Options, rounds: int) -> int:
    """Each way is one run of pytest."""

    def ways(scratch: Path) -> Ways:
        def tests(name: str, store: str) -> Callable[[], object]:
            own = {"COMPILEGATE_CACHE": str(scratch / store), "PYTHONPATH": packages}
            command = [str(env.python), "-m", "pytest", "-c", "/dev/null", "-p", "no:cacheprovider"]
            command.append(f"{_SCRIPTS}/small_modules.py::{name}")
            return lambda: commands.run(command, env={**_cold(env.environ(), scratch), **own})

        yield "compiled and compared by hand", tests("test_by_hand", "none")
        yield "probes=[], inference, empty store", tests("test_example_alone", "first")
        yield "the defaults, empty store", tests("test_defaults", "second")
        yield "the defaults, kernels kept", tests("test_defaults", "second")

    with prepare(project, project.suite("recorded"), user) as workspace, importable() as packages:
        env = workspace.env
        return _compare(ways, rounds)


def samples(project: Project, user: Options, rounds: int) -> int:
    """Both ways take one op at a time."""
    names = user.only or tuple(project.suite("ops").entries)[::_EVERY]

    def ways(scratch: Path) -> Ways:
        command = [str(env.python), "-P", str(_SCRIPTS / "each_sample.py"), *names]
        environ = {**_cold(env.environ(), scratch), "PYTHONPATH": packages}
        yield "a compile for each sample", lambda: commands.run(command, env=environ)
        own = Options(only=names, jobs=1, device="cpu", cache=False, output_directory=str(scratch))
        yield "the suite ops", lambda: bench(project, "ops", user | own, str(scratch))

    with prepare(project, project.suite("ops"), user) as workspace, importable() as packages:
        env = workspace.env
        return _compare(ways, rounds)


def recording(user: Options, rounds: int, arguments: Sequence[str]) -> int:
    plain = [word for word in arguments if not word.startswith("--compilegate")]
    if not user.python or len(plain) == len(arguments):
        raise UsageError("name the tests' interpreter with --python, and pass --compilegate=NAME.")

    def ways(scratch: Path) -> Ways:
        pytest = [user.python, "-m", "pytest"]
        yield "the tests alone", lambda: commands.run([*pytest, *plain])
        recorded = [*pytest, *arguments, f"--compilegate-record={scratch}"]
        yield "with their calls recorded", lambda: commands.run(recorded)

    return _compare(ways, rounds)


def _cold(environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """With caches of torch's that no other way has filled."""
    (folder := scratch / str(time.monotonic_ns())).mkdir()
    return {**environ, "TMPDIR": str(folder), "OMP_WAIT_POLICY": "PASSIVE"}


def _compare(ways: Callable[[Path], Ways], rounds: int) -> int:
    """Prints the medians, and how they stand to those of the first way."""
    times: dict[str, list[tuple[float, float]]] = {}
    for _ in range(rounds):
        with scratch_folder() as scratch:
            for name, work in ways(Path(scratch)):
                wall, cpu = time.monotonic(), _cpu_seconds()
                work()
                times.setdefault(name, []).append((time.monotonic() - wall, _cpu_seconds() - cpu))
    medians = {
        name: [*map(statistics.median, zip(*each, strict=True))] for name, each in times.items()
    }
    first_wall, first_cpu = next(iter(medians.values()))
    rows = [
        [name, f"{wall:.1f}", f"{wall / first_wall:.2f}", f"{cpu:.1f}", f"{cpu / first_cpu:.2f}"]
        for name, (wall, cpu) in medians.items()
    ]
    say(table([["way", "wall (s)", "ratio", "CPU (s)", "ratio"], *rows]))
    return 0


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
