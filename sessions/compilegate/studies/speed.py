"""``nox -s speed``: the same models, timed under compilegate and under a peer, in one run."""

from __future__ import annotations

import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from compilegate_runner.records import Status

from ..catalog.flags import Parser, add_flags, split_options
from ..catalog.project import Project
from ..options.table import Options
from ..running.bench import bench
from ..running.folders import scratch_folder
from ..running.workspace import prepare
from ..store.results import Results
from ..support import commands
from ..support.arguments import at_least
from ..support.console import notice, say, table
from ..support.errors import UsageError
from ..support.files import write_json
from ..upstream.csv_files import read_outcomes

_MODELS = (
    *("mobilenetv2_100", "deit_tiny_patch16_224.fb_in1k", "mobilenetv3_large_100", "repvgg_a2"),
    *("ghostnet_100", "tf_efficientnet_b0"),
)
_PEER_HELP = (
    "a command that runs one model and writes upstream's CSV, with {python}, {model} and {output} "
    "for us to fill in (default: our own --fresh-process --jobs 1)"
)


def main(project: Project, arguments: Sequence[str]) -> int:
    parser = Parser(prog="nox -s speed --")
    parser.add_argument("--peer", metavar="COMMAND", help=_PEER_HELP)
    parser.add_argument("--suite", default="timm", help="(timm)")
    parser.add_argument(
        "--rounds", type=at_least(1), default=1, help="alternate so often, and take medians"
    )
    add_flags(parser)
    user, own = split_options(parser.parse_args(arguments))
    peer, suite, rounds = own["peer"], own["suite"], own["rounds"]
    if peer and not ("{model}" in peer and "{output}" in peer):
        raise UsageError("--peer must hold {model} and {output}, so that its work can be checked.")
    folder = scratch_folder(project, user, "speed")
    usual = Options(backend="eager", only=_MODELS if suite == "timm" else ())
    user = usual | user | Options(cache=False, ci=True, output_directory=str(folder))
    seconds: dict[str, list[float]] = {"ours": [], "peer": []}
    with prepare(project, project.suite(suite), user) as workspace:  # installing is not timed
        for _ in range(rounds):
            ours = _time_ours(project, suite, user | Options(output="ours.csv"), seconds["ours"])
            if peer:
                seconds["peer"].append(
                    _time_peer(peer, workspace.env.python, ours, workspace.env.environ())
                )
            else:
                plain = user | Options(fresh_process=True, jobs=1, output="peer.csv")
                _time_ours(project, suite, plain, seconds["peer"])
    mine, theirs = (statistics.median(each) for each in seconds.values())
    write_json(folder / "speed.json", {"version": 1, "seconds": seconds, "ratio": theirs / mine})
    say(_where_the_time_goes(ours))
    name = "the peer" if peer else "a fresh process for each model"
    say(f"\ncompilegate: {mine:.1f} s; {name}: {theirs:.1f} s; {theirs / mine:.2f} times as fast")
    return 0


def _time_ours(project: Project, suite: str, user: Options, seconds: list[float]) -> Results:
    started = time.monotonic()
    _, results = bench(project, suite, user, study=True)
    seconds.append(time.monotonic() - started)
    for record in results.models:
        if record.status is not Status.PASS:
            raise UsageError(
                f"{record.name} is {record.status}, so its time says nothing. Choose others."
            )
    return results


def _time_peer(template: str, python: Path, ours: Results, environ: Mapping[str, str]) -> float:
    total = 0.0
    for model in ours.records:
        with tempfile.TemporaryDirectory() as scratch:
            output = os.path.join(scratch, "peer.csv")
            values = {"{python}": str(python), "{model}": model, "{output}": output}
            command = shlex.split(template)
            for key, value in values.items():
                command = [word.replace(key, value) for word in command]
            started = time.monotonic()
            # Given, not left to the peer: upstream's --ci keeps any cache that an import has named.
            commands.run(command, env={**environ, "TORCHINDUCTOR_CACHE_DIR": scratch})
            total += (elapsed := time.monotonic() - started)
            statuses = [each.status for each in read_outcomes(Path(output)).values()]
        notice(f"peer: {model}: {statuses[0]} ({elapsed:.1f} s)")
        if statuses != [Status.PASS]:
            raise UsageError(
                f"the peer did not pass {model}, so its time says nothing. Check --peer."
            )
    return total


def _where_the_time_goes(results: Results) -> str:
    rows: list[list[object]] = [
        ["model", "oracle", "loading", "compiling", "running and judging", "total (s)"]
    ]
    for record in results.models:
        load, compiling, total = (record.timings[each] for each in ("load", "compile", "total"))
        rows.append(
            [
                record.name,
                record.oracle,
                *(f"{each:.1f}" for each in (load, compiling, total - load - compiling, total)),
            ]
        )
    return table(rows)
