"""Running workers side by side within limits, and turning each one's end into a record."""

from __future__ import annotations

import os
import select
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..protocol import Job
from ..records import Cause, Record, Status
from . import endings, logs, resources
from .assignment import Assignment
from .notes import Note, explained, follow_ups
from .sharing import MOST_HELPERS
from .starting import kill_group

DUMP_STACK = signal.SIGUSR1  # a worker prints its threads' stacks, and dies
_OUT_OF_TIME = Cause("the time limit came first")
_POLL_SECONDS = 0.02
_SECONDS_TO_DUMP = 2
_SECONDS_BEFORE_HELP = 2
_GIGABYTES_A_WORKER = 2.75
_OUT_OF_MEMORY = (Status.OOM, Status.EAGER_1ST_RUN_OOM, Status.EAGER_2ND_RUN_OOM)


@dataclass(frozen=True)
class Limits:
    workers: int = 1
    cores: int = 1
    gigabytes: float = float("inf")
    devices: int = 1


@dataclass(eq=False)
class _Running:
    assignment: Assignment
    name: str
    started: float
    timeout: float
    gigabytes: float
    limits: Limits
    done: frozenset[str]  # the probes that an earlier process had finished
    spent: Mapping[str, float]  # the timings of its earlier processes
    shared: bool = False
    late: bool = False
    deadline: float = float("inf")
    cpu: float = 0.0
    helpers: list[_Running] = field(default_factory=list)


class Abandoned(Exception):
    """The orchestrator has closed its end of our standard input, by choice or by dying."""


class Pool:
    """``wait`` passes a moment. By default it also notices that the orchestrator has gone."""

    def __init__(
        self, job: Job, start: Callable[[Assignment], int], wait: Callable[[], None] | None = None
    ) -> None:
        self._wait = wait or pause
        self._job = job
        self._start = start
        self._running: dict[int, _Running] = {}

    def preflight(self, *, compiles: bool = True) -> Record:
        self._launch(None, Limits(), compiles=compiles)
        while not (ended := list(self._reap())):
            self._wait()
        return ended[0][1]

    def run(self, limits: Limits) -> Iterator[Record]:
        """Longest first. A worker that ran out of memory in company is tried again alone."""
        models = self._job.models
        waiting = sorted(range(len(models)), key=lambda at: -self._job.usual_seconds(models[at]))
        victims: list[int] = []
        deadline = time.monotonic() + (self._job.time_limit or float("inf"))
        waiting = sorted(waiting) if self._job.time_limit else waiting
        while waiting or self._running:
            while waiting and time.monotonic() > deadline:
                yield Record(models[waiting.pop()].name, Status.NOT_RUN, (_OUT_OF_TIME,))
            for index in list(waiting) if len(self._running) < limits.workers else ():
                if self._has_room(index, limits):
                    waiting.remove(index)
                    self._launch(index, limits)
            for worker in () if waiting else list(self._running.values()):
                self._lend_cores(worker, limits)
                self._send_help(worker, limits)
            for worker, record, starved in self._reap():
                if starved and worker.shared and worker.assignment.model is not None:
                    victims.append(worker.assignment.model)
                else:
                    yield record
            self._wait()
        for index in victims:
            self._launch(index, replace(limits, workers=1))
            while not (ended := list(self._reap())):
                self._wait()
            record = ended[0][1]
            yield replace(record, notes=(*record.notes, "ran again alone after lack of memory"))

    def kill_all(self) -> None:
        for pid in list(self._running):
            self._stop(pid)

    def _lend_cores(self, worker: _Running, limits: Limits) -> None:
        models = {each.assignment.model for each in self._running.values()}
        if 2 * len(models) <= limits.cores:
            worker.assignment.idle_cores.touch()

    def _send_help(self, worker: _Running, limits: Limits) -> None:
        """With a compile cache of its own, since it may be stopped while it writes there."""
        own, index = worker.assignment, worker.assignment.model
        if index is None or own.helps or not own.together or len(worker.helpers) == MOST_HELPERS:
            return
        if self._has_room(index, limits) and own.shared.seconds_on_offer() > _SECONDS_BEFORE_HELP:
            stem = Path(own.result).with_name(f"helper{len(worker.helpers)}")
            helper = replace(own, result=f"{stem}.json", log=f"{stem}.txt", helps=True)
            helper = replace(helper, cache=f"{stem}.cache")
            self._running[self._start(helper)] = running = replace(
                worker, assignment=helper, started=time.monotonic()
            )
            worker.helpers.append(running)
            worker.shared = True

    def _dismiss_helpers(self, worker: _Running) -> None:
        worker.assignment.shared.withdraw()
        for pid, helper in list(self._running.items()):
            if helper in worker.helpers:
                self._stop(pid)
                helper.assignment.shared.end(None)
        for helper in worker.helpers:
            shutil.rmtree(helper.assignment.cache, ignore_errors=True)

    def _stop(self, pid: int) -> None:
        del self._running[pid]
        kill_group(pid)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def _has_room(self, index: int, limits: Limits) -> bool:
        used = sum(worker.gigabytes for worker in self._running.values())
        fits = used + self._gigabytes(index) <= limits.gigabytes
        # Where memory is plentiful, large models still take turns, so that the peak stays flat.
        running = [worker.assignment.model for worker in self._running.values()]
        plain = sum(
            self._job.models[each].gigabytes for each in (index, *running) if each is not None
        )
        modest = plain <= _GIGABYTES_A_WORKER * limits.workers
        return not self._running or (len(self._running) < limits.workers and fits and modest)

    def _gigabytes(self, index: int) -> float:
        """The table's figure is for inference; gradients and fp64 references multiply it."""
        settings = self._job.settings
        heavy = settings.has_own_kernels or ":" in settings.task
        factor = (2.0 if settings.training else 1.0) * (1.5 if heavy else 1.0)
        return self._job.models[index].gigabytes * factor

    def _launch(
        self,
        index: int | None,
        limits: Limits,
        earlier: Record | None = None,
        spent: Mapping[str, float] | None = None,
        **how: bool,
    ) -> None:
        job = self._job
        model = None if index is None else job.models[index]
        folder = Path(job.scratch, "preflight" if index is None else str(index))
        if earlier is None:
            shutil.rmtree(folder, ignore_errors=True)
        (folder / "cache").mkdir(parents=True, exist_ok=True)
        busy = [worker.assignment.device for worker in self._running.values()]
        assignment = Assignment(
            index,
            result=str(folder / "result.json"),
            log=str(folder / "log.txt"),
            cache=job.compile_cache or str(folder / "cache"),
            device=min(range(limits.devices), key=busy.count),
            # On the CPU these are threads that wait for g++: two keep a core busy to the end.
            compile_threads=max(
                2 if job.settings.device == "cpu" else 1,
                limits.cores // min(limits.workers, len(job.models)),
            ),
            **how,
        )
        timeout = (model.timeout or job.timeout) if model else min(max(job.timeout, 60), 300)
        self._running[self._start(assignment)] = _Running(
            assignment,
            model.name if model else "preflight",
            time.monotonic(),
            timeout,
            0.0 if index is None else self._gigabytes(index),
            limits,
            frozenset(probe.name for probe in (earlier.probes if earlier else ())),
            spent or {},
        )
        for worker in self._running.values():
            worker.shared |= len(self._running) > 1

    def _reap(self) -> Iterator[tuple[_Running, Record, bool]]:
        """Each worker that has ended, its record, and whether memory may have been the cause."""
        for pid, worker in list(self._running.items()):
            if pid not in self._running:  # a helper, which has been stopped with its worker
                continue
            seconds = time.monotonic() - worker.started
            ended, status, usage = os.wait4(pid, os.WNOHANG)
            logs.cap(Path(worker.assignment.log))
            late = worker.late
            if not (ended or late) and seconds > worker.timeout and _is_stuck(worker):
                worker.late, worker.deadline = True, time.monotonic() + _SECONDS_TO_DUMP
                os.kill(pid, DUMP_STACK)
            if not ended and time.monotonic() < worker.deadline:
                continue
            kill_group(pid)  # also the compilers that it may have left behind
            if not ended:
                _, status, usage = os.wait4(pid, 0)
            del self._running[pid]
            code, worker.cpu = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
            note = Note.read(Path(worker.assignment.result))
            record = endings.record_of(worker.name, note, code, worker.timeout if late else None)
            if worker.assignment.helps:
                worker.assignment.shared.end(record)
                continue
            self._dismiss_helpers(worker)
            own = {"total": seconds, "cpu": sum(one.cpu for one in (worker, *worker.helpers))}
            spent = {clock: own[clock] + worker.spent.get(clock, 0) for clock in own}
            record = replace(
                record,
                log=worker.assignment.log,
                timings={**record.timings, **spent},
                peak_gigabytes=resources.gigabytes_at_peak(usage),
            )
            starved = (code == -signal.SIGKILL and not late) or record.status in _OUT_OF_MEMORY
            if not (starved and worker.shared) and self._goes_on(worker, record):
                continue
            if follow_ups(*record.probes):
                record = explained(record)
            cache = Path(worker.assignment.log).with_name("cache")
            if record.status is not Status.PASS:
                logs.keep_generated_code(cache, cache.with_name(logs.CODE))
            shutil.rmtree(cache, ignore_errors=True)
            yield worker, record, starved

    def _goes_on(self, worker: _Running, record: Record) -> bool:
        """What failed with kernels that were built together is run again with Inductor's own."""
        index, together = worker.assignment.model, worker.assignment.together
        if index is None:
            return False
        left: Record | None = record
        if together and endings.may_be_the_builds(self._job, record):
            together, left = False, endings.without_failures(record)
        elif not endings.has_probes_left(self._job.models[index], record, worker.done):
            return False
        if left:
            Note(left).write(Path(worker.assignment.result))
        self._launch(index, worker.limits, left, record.timings, together=together)
        return True


def _is_stuck(worker: _Running) -> bool:
    """The example has the whole of the time limit, and so has each variant after it."""
    note = Path(worker.assignment.result)
    return not note.exists() or time.time() - note.stat().st_mtime > worker.timeout


def pause() -> None:
    if select.select([0], [], [], _POLL_SECONDS)[0] and not os.read(0, 1):
        raise Abandoned
