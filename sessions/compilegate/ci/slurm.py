"""Sending shards to Slurm. The nodes must share this repository, its Python and the results."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..catalog.configs import Config
from ..support import commands
from ..support.console import notice
from ..support.errors import UsageError

_POLL_SECONDS = 2
_SILENT_SECONDS = 600


def run_on_slurm(
    shards: Sequence[tuple[Config, int]],
    root: Path,
    flags: Sequence[str],
    folder: Path,
    resources: Mapping[str, Any],
) -> None:
    """Wait for every job. What became of each is for the report to find in ``folder``."""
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
            command = [
                sys.executable,
                "-m",
                "nox",
                "-s",
                session,
                "--",
                *flags,
                f"--output-directory={folder}",
            ]
            jobs[session] = executor.submit(submitit.helpers.CommandFunction(command, cwd=root))
            notice(f"{session} is Slurm job {jobs[session].job_id}")
        _wait(jobs)
    except (RuntimeError, ValueError) as error:
        raise UsageError(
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
        listing = commands.capture(["squeue", "--me", "--noheader", "--format=%i"])
        if listing.returncode:  # a busy controller has not lost the jobs
            if time.monotonic() - answered > _SILENT_SECONDS:
                raise RuntimeError(f"squeue keeps failing ({listing.stderr.strip()})")
            continue
        answered = time.monotonic()
        for session in [
            name for name, job in jobs.items() if job.job_id not in listing.stdout.split()
        ]:
            notice(f"{session} has ended; its log is {jobs.pop(session).paths.stdout}")
