"""Run shards as Slurm jobs, and gather one report. A lost job is a missing shard."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..catalog.configs import Config
from ..catalog.pin_sets import pin_sets
from ..catalog.project import load_project
from ..options.flags import at_least, parse_flags
from ..reports.merge import Shard, merge
from ..reports.text import as_terminal
from ..running.folders import new_folder
from ..store.results import find_results
from ..support import commands
from ..support.console import notice, say
from ..support.errors import ToolError, UsageError
from ..support.files import (
    write_text,
)
from .report import as_html

_POLL_SECONDS, _SILENT_SECONDS = 2, 600

EXAMPLES = ("inductor_timm --gpus 1 -- --inference",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sessions", nargs="+", metavar="SESSION", help="sessions or configs; their flags follow --")
    add("--partition", help="Slurm's partition")
    add("--minutes", type=at_least(1), default=240, help="for each job (240)")
    add("--cpus", type=at_least(1), default=2, help="for each job (2)")
    add("--gpus", type=at_least(1), help="for each job")
    add("--memory", help="for each job, such as 32G")


def run(
    sessions: list[str],
    partition: str | None,
    minutes: int,
    cpus: int,
    gpus: int | None,
    memory: str | None,
    rest: Sequence[str] = (),
) -> int:
    project, user = load_project(), parse_flags(rest)
    found = (shard for name in sessions for shard in project.sessions(name))
    shards = list({config.session(shard): (config, shard) for config, shard in found}.values())
    folder = new_folder(project, user, "slurm")
    asked = {
        "partition": partition,
        "time": minutes,
        "cpus_per_task": cpus,
        "gpus_per_node": gpus,
        "mem": memory,
    }
    _run_on_slurm(
        shards, project.root, rest, folder, {key: value for key, value in asked.items() if value}
    )
    own_pins = user.chose("pins", "python")
    planned = [
        Shard(config.name, shard, pins)
        for config, shard in shards
        for pins in (() if own_pins else pin_sets(project, config)) or ("",)
    ]
    merged = merge(find_results([folder], may_be_empty=True), planned=planned, narrowed=True)
    write_text(folder / "report.html", as_html(merged))
    notice(f"the results and report.html are in {folder}")
    say(as_terminal(merged))
    return merged.exit_code


def _run_on_slurm(
    shards: Sequence[tuple[Config, int]],
    root: Path,
    flags: Sequence[str],
    folder: Path,
    resources: Mapping[str, Any],
) -> None:
    """Wait for every job. What became of each is for the report to find in ``folder``.

    The nodes must share this repository, its Python and the results.
    """
    try:
        import submitit
    except ImportError:
        raise UsageError(
            "Slurm needs submitit. Install compilegate with its [slurm] extra."
        ) from None
    jobs = {}
    try:
        executor = submitit.SlurmExecutor(folder / "slurm")
        for config, shard in shards:
            session = config.session(shard)
            executor.update_parameters(job_name=session, **resources)
            command = [sys.executable, "-m", "nox", "-s", session, "--", *flags]
            command.append(f"--output-directory={folder}")
            jobs[session] = executor.submit(submitit.helpers.CommandFunction(command, cwd=root))
            notice(f"{session} is Slurm job {jobs[session].job_id}")
        _wait(jobs)
    except (RuntimeError, ValueError) as error:
        raise ToolError(
            f"Slurm did not run the jobs: {error}. Check `sinfo` and --partition."
        ) from None
    finally:
        for job in jobs.values():
            job.cancel(check=False)


def _wait(jobs: dict[str, Any]) -> None:
    """Asks squeue: submitit would ask sacct, which needs an accounting database."""
    answered = time.monotonic()
    while jobs:
        time.sleep(_POLL_SECONDS)
        listing = commands.capture(["squeue", "--me", "--all", "--noheader", "--format=%i"])
        if listing.returncode:  # a busy controller has not lost the jobs
            if time.monotonic() - answered > _SILENT_SECONDS:
                raise RuntimeError(f"squeue keeps failing ({listing.stderr.strip()})")
            continue
        answered = time.monotonic()
        for session in [
            name for name, job in jobs.items() if job.job_id not in listing.stdout.split()
        ]:
            notice(f"{session} has ended; its log is {jobs.pop(session).paths.stdout}")
