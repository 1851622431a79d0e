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
    folder = new_folder(project, user, "speed")
    usual = Options(backend="eager", only=_MODELS if suite == "timm" and not user.narrowed else ())
    user = usual | user | Options(cache=False, ci=True, output_directory=str(folder))
    seconds: dict[str, list[float]] = {}
    with prepare(project, project.suite(suite), user) as workspace:  # installing is not timed
        race = _Race(project, suite, user, workspace.env, own["peer_jobs"] or user.jobs or cores())
        for _ in range(rounds):
            ours, times = race.round(peer)
            seconds = {name: [*seconds.get(name, ()), time] for name, time in times.items()}
    *ways, theirs = ((name, statistics.median(each)) for name, each in seconds.items())
    ratios = {name: theirs[1] / mine for name, mine in ways}
    document = {"version": 1, "seconds": seconds, "ratio": ratios["ours"], "ratios": ratios}
    write_json(folder / "speed.json", document)
    say(_where_the_time_goes(ours))
    name = "the peer" if peer else "a fresh process for each model"
    say(f"\n{name}, {race.peer_jobs} at a time: {theirs[1]:.1f} s")
    labels = {"ours": "compilegate", "kept": "compilegate, with kernels kept"}
    for way, mine in ways:
        say(f"{labels[way]}: {mine:.1f} s; {ratios[way]:.2f} times as fast")
    return 0


@dataclass(frozen=True)
class _Race:
    project: Project
    suite: str
    user: Options
    env: Environment
    peer_jobs: int

    def round(self, peer: str | None) -> tuple[Results, dict[str, float]]:
        """We start with an empty store. If we built kernels, we run again with them."""
        seconds = {}
        with scratch_folder() as store:
            ours, seconds["ours"] = self._ours(Options(output="ours.csv"), store)
            if any(record.effects.get("kernels_built") for record in ours.models):
                ours, seconds["kept"] = self._ours(Options(output="kept.csv"), store)
        if peer is None:
            plain = Options(fresh_process=True, kernel_cache=False, jobs=self.peer_jobs)
            return ours, {**seconds, "peer": self._ours(plain | Options(output="peer.csv"))[1]}
        longest_first = sorted(ours.models, key=lambda record: -record.timings["total"])
        started = time.monotonic()
        with ThreadPoolExecutor(self.peer_jobs) as pool:
            list(pool.map(lambda record: self._peer(peer, record.name), longest_first))
        return ours, {**seconds, "peer": time.monotonic() - started}

    def _ours(self, options: Options, store: str = "") -> tuple[Results, float]:
        started = time.monotonic()
        results = bench(self.project, self.suite, self.user | options, store)
        for record in results.models:
            if record.status is not Status.PASS:
                raise UsageError(
                    f"{record.name} is {record.status}, so its time says nothing. Choose others."
                )
        return results, time.monotonic() - started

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
        if statuses != [Status.PASS]:
            raise UsageError(
                f"the peer did not pass {model}, so its time says nothing. Check --peer."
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
