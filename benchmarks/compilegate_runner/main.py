"""The runner's commands. ``serve`` reports to the plugin in JSON lines on standard output."""

from __future__ import annotations

import gc
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from .kernels.keeping import keep_kernels
from .kernels.toolchain import getting_ready
from .processes import resources, starting
from .processes.assignment import Assignment
from .processes.pool import Abandoned, Limits, Pool
from .protocol import Job, PytestJob, Settings
from .records import Record, Status, Trait


def main(arguments: list[str]) -> int:
    """Each command imports what it needs: ``serve`` must not import torch unless it will fork."""
    if arguments[0] != "watch":  # where the process is the user's
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    match arguments:
        case ["serve", job_file]:
            # Whatever a library prints must not be taken for an event.
            events = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
            _serve(_read(job_file), job_file, events)
            sys.stderr.flush()
            os._exit(0)  # tearing down torch takes a second, and nothing here would be lost
        case ["work", job_file, assignment]:
            starting.die_with_parent()
            job, assigned = _read(job_file), Assignment(**json.loads(assignment))
            starting.run_to_the_end(lambda: _work(job, assigned))
        case ["assert", parcel, assignment]:
            starting.die_with_parent()
            from .assertion import isolation

            assigned = Assignment(**json.loads(assignment))
            starting.run_to_the_end(lambda: isolation.work_on(Path(parcel), assigned))
        case ["probe", device]:
            from . import devices

            print(json.dumps(devices.describe(device)))
        case ["isa", isa]:
            from . import effects

            effects.require_isa(isa)
        case ["distributed", settings, folder]:
            from .tasks import distributed

            distributed.run(Settings(**json.loads(settings)), Path(folder))
        case ["pytest", job]:
            from .tasks import pytest_shard

            pytest_shard.run(PytestJob(**json.loads(job)))
        case ["watch", watch, folder, *command]:
            from .watching import calls, watcher

            watcher.run_script(calls.Watch(**json.loads(watch)), Path(folder), command)
        case _:
            raise SystemExit(f"unknown command: {arguments}")
    return 0


def _read(job_file: str) -> Job:
    return Job.from_json(json.loads(Path(job_file).read_text()))


def _work(job: Job, assignment: Assignment) -> None:
    from .worker import work

    work(job, assignment)


def _serve(job: Job, job_file: str, events: TextIO) -> None:
    def send(event: str, **details: Any) -> None:
        print(json.dumps({"event": event, **details}), file=events, flush=True)

    def start(assignment: Assignment) -> int:
        if job.fork:
            pid = starting.fork(lambda each: _work(job, each), assignment, events.fileno())
        else:
            pid = starting.spawn("work", job_file, assignment)
        send("started", pid=pid, model=assignment.model)
        return pid

    if job.fork:
        _preload(job)
    pool, doubts = Pool(job, start), Pool(job, start)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Off the CPU nothing is warm, so a tiny function takes seconds. It waits until a model fails.
    tried = job.settings.device == "cpu"
    try:
        preflight = doubts.preflight(compiles=tried)
        limits = _limits(job, dict(preflight.measurements))
        send("ready", record=asdict(preflight), jobs=limits.workers)
        # The calls of a recorded subject take turns, so that triage takes the first that fails.
        turns, untriaged = (replace(limits, workers=1), True) if job.triage else (limits, False)
        for record in () if preflight.status is Status.INFRA_ERROR else pool.run(turns):
            doubted = record.status is Status.FAIL_TO_RUN and not tried
            if doubted and (preflight := doubts.preflight()).status is Status.INFRA_ERROR:
                return send("ready", record=asdict(preflight), jobs=limits.workers)
            tried = True
            send("finished", record=asdict(record))
            if untriaged and job.fork and record.status.has(Trait.LOCATABLE):
                untriaged = False
                _triage(job, record, limits, events, lambda text: send("progress", text=text))
    except (Abandoned, KeyboardInterrupt, BrokenPipeError):
        pass
    finally:
        pool.kill_all()
        doubts.kill_all()
    return None


def _triage(
    job: Job, failure: Record, limits: Limits, events: TextIO, progress: Callable[[str], None]
) -> None:
    from .processes.forks import Forks
    from .tasks.samples import narrowed
    from .triage.investigation import Investigation
    from .worker import settle

    model, failure = narrowed(next(one for one in job.models if one.name == failure.name), failure)
    job = replace(job, models=(model,))
    forks = Forks(job.scratch, limits.workers, events.fileno(), partial(settle, job))
    Investigation(job, failure, forks, progress).run()


def _preload(job: Job) -> None:
    gc.disable()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = job.toolchain_cache
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # an OpenMP pool does not survive a fork
    from . import worker  # noqa: F401
    from .tasks import accuracy, preflight  # noqa: F401

    keep_kernels(job.kernel_store, job.scratch, job.settings.device)
    builds = job.settings.uses_inductor and job.settings.device == "cpu"
    with getting_ready() if builds else nullcontext():
        preflight.warm_up(job)
    torch.set_num_threads(threads)
    starting.collect_seldom()


def _limits(job: Job, machine: dict[str, Any]) -> Limits:
    cores, devices = resources.cores(), max(1, machine.get("devices", 1))
    if job.settings.timed:
        return Limits(workers=1, cores=cores)
    gigabytes = resources.free_gigabytes()
    if machine.get("device_gigabytes"):
        gigabytes = min(gigabytes, devices * machine["device_gigabytes"])
    return Limits(job.jobs or cores, cores, 0.9 * gigabytes, devices)
