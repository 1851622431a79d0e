"""``nox -s speed``: the same models, timed under compilegate and under a peer, in one run."""

from __future__ import annotations

import shlex
import shutil
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compilegate.catalog.project import Project
from compilegate.envs.environments import Environment
from compilegate.options.flags import Parser, add_flags, at_least, split_options
from compilegate.options.table import Options
from compilegate.running.folders import new_folder
from compilegate.running.machine import toolchain_cache
from compilegate.running.workspace import prepare
from compilegate.store.results import Results
from compilegate.support import commands
from compilegate.support.cache import scratch_folder
from compilegate.support.console import notice, say, table
from compilegate.support.errors import UsageError
from compilegate.support.files import write_json
from compilegate.upstream.csv_files import read_checks
from compilegate_runner.processes.resources import cores
from compilegate_runner.records import Status

from . import bench, by_hand

_MODELS = (
    *("mobilenetv2_100", "deit_tiny_patch16_224.fb_in1k", "mobilenetv3_large_100", "repvgg_a2"),
    *("ghostnet_100", "tf_efficientnet_b0"),
)
_WAYS = {
    "empty": "compilegate",
    "kept": "compilegate, with kernels kept",
    "probed": "compilegate, with kernels kept and --probes",
}
_PLAIN = Options(probes=("none",))  # the checks that a peer makes
_PEER_HELP = (
    "a command that runs one model and writes upstream's CSV, with {python}, {model} and {output} "
    "for us to fill in (default: our own --fresh-process --no-kernel-cache)"
)
_RECORDING_HELP = (
    "time recording instead: pytest's arguments, with --compilegate=PACKAGE among them"
)


def parser() -> Parser:
    purpose = "Time compilegate against a peer, or against a fresh process for each model."
    made = Parser(prog="nox -s speed --", description=purpose)
    add = made.add_argument
    add("--peer", metavar="COMMAND", help=_PEER_HELP)
    add("--peer-jobs", type=at_least(1), help="the peer's models at a time (default: as ours)")
    add("--suite", default="timm", help="the suite whose models are timed (timm)")
    add("--small", action="store_true", help="time the assertion on ten small modules instead")
    add(
        "--samples",
        action="store_true",
        help="time the suite ops against a compile for each sample",
    )
    add("--recording-of", metavar="ARGUMENTS", help=_RECORDING_HELP)
    add(
        "--kept",
        action="store_true",
        help="fill one store first, and time no run with an empty one",
    )
    add("--rounds", type=at_least(1), default=1, help="alternate so often, and take medians")
    add_flags(made)
    return made


def main(project: Project, arguments: Sequence[str]) -> int:
    user, own = split_options(parser().parse_args(arguments))
    peer, suite, rounds = own["peer"], own["suite"], own["rounds"]
    if peer and not ("{model}" in peer and "{output}" in peer):
        raise UsageError("--peer must hold {model} and {output}, so that its work can be checked.")
    if own["small"]:
        return by_hand.small_modules(project, user, rounds)
    if own["samples"]:
        return by_hand.samples(project, user, rounds)
    if own["recording_of"]:
        return by_hand.recording(user, rounds, shlex.split(own["recording_of"]))
    if user.probes and not own["kept"]:
        raise UsageError("--probes are timed with their kernels kept. Add --kept.")
    folder = new_folder(project, user, "speed")
    usual = Options(backend="eager", only=_MODELS if suite == "timm" and not user.narrowed else ())
    user = usual | user | Options(cache=False, ci=True, output_directory=str(folder))
    seconds: dict[str, list[float]] = {}
    with (
        prepare(project, project.suite(suite), user) as workspace,  # installing is not timed
        scratch_folder() as store,
    ):
        peer_jobs = own["peer_jobs"] or user.jobs or cores()
        race = _Race(project, suite, user, workspace.env, peer_jobs)
        if own["kept"]:
            race.ours(Options(output="filling.csv"), store)
        for _ in range(rounds):
            ours, times = race.round(peer, store if own["kept"] else "")
            seconds = {name: [*seconds.get(name, ()), time] for name, time in times.items()}
    *ways, theirs = ((name, statistics.median(each)) for name, each in seconds.items())
    ratios = {name: theirs[1] / mine for name, mine in ways}
    write_json(folder / "speed.json", {"version": 2, "seconds": seconds, "ratios": ratios})
    say(_where_the_time_goes(ours))
    name = "the peer" if peer else "a fresh process for each model"
    say(f"\n{name}, {race.peer_jobs} at a time: {theirs[1]:.1f} s")
    for way, mine in ways:
        say(f"{_WAYS[way]}: {mine:.1f} s; {ratios[way]:.2f} times as fast")
    return 0


@dataclass(frozen=True)
class _Race:
    project: Project
    suite: str
    user: Options
    env: Environment
    peer_jobs: int

    def round(self, peer: str | None, filled: str) -> tuple[Results, dict[str, float]]:
        """Without a ``filled`` store we start with an empty one, and run again if we fill it."""
        seconds = {}
        with scratch_folder() as empty:
            if not filled:
                ours, seconds["empty"] = self.ours(_PLAIN | Options(output="empty.csv"), empty)
            if filled or any(record.effects.get("kernels_built") for record in ours.models):
                kept = _PLAIN | Options(output="kept.csv")
                ours, seconds["kept"] = self.ours(kept, filled or empty)
        if self.user.probes:
            seconds["probed"] = self.ours(Options(output="probed.csv"), filled)[1]
        if peer is None:
            fresh = Options(fresh_process=True, kernel_cache=False, jobs=self.peer_jobs)
            fresh = fresh | _PLAIN | Options(output="peer.csv")
            return ours, {**seconds, "peer": self.ours(fresh)[1]}
        longest_first = sorted(ours.models, key=lambda record: -record.timings["total"])
        started = time.monotonic()
        with ThreadPoolExecutor(self.peer_jobs) as pool:
            list(pool.map(lambda record: self._peer(peer, record.name), longest_first))
        seconds["peer"] = time.monotonic() - started
        notice(f"the peer: {seconds['peer']:.1f} s")
        return ours, seconds

    def ours(self, options: Options, store: str = "") -> tuple[Results, float]:
        started = time.monotonic()
        results = bench(self.project, self.suite, self.user | options, store)
        for record in results.models:
            if record.status is not Status.PASS:
                raise UsageError(
                    f"{record.name} is {record.status}, so its time says nothing. Choose others."
                )
        seconds = time.monotonic() - started
        notice(f"{options.output}: {seconds:.1f} s")
        return results, seconds

    def _peer(self, template: str, model: str) -> None:
        """Its cache holds what ours does at the start: Inductor's probes of the C++ compiler."""
        # As ours do: threads that spin would make its processes several times slower in company.
        environ, started = {"OMP_WAIT_POLICY": "PASSIVE", **self.env.environ()}, time.monotonic()
        with scratch_folder() as scratch:
            output, cache = Path(scratch, "peer.csv"), Path(scratch, "cache")
            shutil.copytree(toolchain_cache(self.env, environ), cache)
            values = {"{python}": str(self.env.python), "{model}": model, "{output}": str(output)}
            command = shlex.split(template)
            for key, value in values.items():
                command = [word.replace(key, value) for word in command]
            commands.run(command, env={**environ, "TORCHINDUCTOR_CACHE_DIR": str(cache)})
            statuses = [each.status for each in read_checks(output).values()]
        notice(f"peer: {model}: {statuses[0]} ({time.monotonic() - started:.1f} s)")
        if statuses not in ([Status.PASS], [Status.FAIL_ACCURACY]):  # either has done all its work
            raise UsageError(
                f"the peer did not compare {model}, so its time says nothing. Check --peer."
            )


def _where_the_time_goes(results: Results) -> str:
    rows: list[list[object]] = [
        ["model", "oracle", "loading", "compiling", "running and judging", "total (s)"]
    ]
    for record in results.models:
        load, compiling, total = (record.timings[each] for each in ("load", "compile", "total"))
        parts = (load, compiling, total - load - compiling, total)
        rows.append([record.name, record.oracle, *(f"{each:.1f}" for each in parts)])
    return table(rows)
