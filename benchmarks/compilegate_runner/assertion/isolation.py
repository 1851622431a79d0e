"""Running checks in other processes, so that a crash or a hang of compiled code fails one test."""

from __future__ import annotations

import atexit
import contextvars
import faulthandler
import functools
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils import _python_dispatch

from .. import devices
from ..failures import cause_of
from ..kernels.keeping import joint_builds_used, keep_kernels
from ..kernels.toolchain import getting_ready
from ..models.subject import Inputs, Subject
from ..processes import logs, resources, starting
from ..processes.assignment import Assignment
from ..processes.endings import JOINT
from ..processes.notes import Note
from ..processes.pool import DUMP_STACK, Limits, Pool
from ..protocol import Job, Model, Settings
from ..records import Record, Status
from ..tasks.preflight import import_inductor
from . import sending
from .checks import Check

_ACCELERATORS = ("cuda", "xpu")
_OF_TRACING = ("Unsupported", "TorchRuntimeError")


def run(checks: Sequence[Check], kernel_store: str) -> list[Record]:
    """In forks, or else in fresh interpreters. What cannot be sent to one runs in this process."""
    with tempfile.TemporaryDirectory(prefix="compilegate-") as scratch:
        models = tuple(replace(check.model, name=str(at)) for at, check in enumerate(checks))
        job = Job(checks[0].settings, models, scratch, kernel_store=kernel_store)
        kept = (kernel_store, _notes().name)
        if _can_fork(checks[0].settings):
            _warm_up("inductor" if checks[0].settings.uses_inductor else "aot_eager", kept)
            return _in_workers(job, functools.partial(_fork, checks, kept))
        parcel = Path(scratch, "checks.pickle")
        try:
            sending.pack(checks, kept, parcel)
        except Exception as error:
            unsent = cause_of(error).text
        else:
            path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))
            start = functools.partial(starting.spawn, "assert", str(parcel), PYTHONPATH=path)
            records = _in_workers(job, start)
            if not (unsent := next((r.cause for r in records if _may_be_the_copy(r)), "")):
                return records
    print(f"compilegate: the model is checked in this process ({unsent})", file=sys.stderr)
    return [check.run(in_the_users_process=True) for check in checks]


def work_on(parcel: Path, assignment: Assignment) -> None:
    """The life of a fresh interpreter."""
    assert assignment.model is not None
    try:
        check, kept = sending.unpack(parcel, assignment.model)
    except (Exception, SystemExit) as error:  # a module may parse our arguments when it is imported
        unsent = Record(str(assignment.model), Status.NOT_RUN, (cause_of(error),))
        return Note(unsent).write(Path(assignment.result))
    return _work(check, kept, assignment)


def _may_be_the_copy(record: Record) -> bool:
    """Dynamo may need what only this process has registered, such as an op's fake kernel."""
    untraced = (cause.exception in _OF_TRACING and not cause.probe for cause in record.causes)
    return record.status is Status.NOT_RUN or any(untraced)


def _can_fork(settings: Settings) -> bool:
    """Dynamo opens any accelerator that there is, and none survives a fork."""
    if (
        sys.platform != "linux"
        or settings.device != "cpu"
        or any(map(devices.count, _ACCELERATORS))
    ):
        return False
    return _autograd_survives_a_fork()


@functools.cache
def _autograd_survives_a_fork() -> bool:
    """The first backward pass settles that. After a compile, it takes a fake device for real."""

    def backward() -> None:
        with torch.inference_mode(False), torch.enable_grad():
            torch.ones((), device="cpu", requires_grad=True).neg().backward()

    backward()
    return os.waitpid(starting.bare_fork(backward), 0)[1] == 0


@functools.cache
def _notes() -> tempfile.TemporaryDirectory[str]:
    """What the C++ compiler says of itself is asked once in a run of pytest."""
    return tempfile.TemporaryDirectory(prefix="compilegate-")


def _in_workers(job: Job, start: Callable[[Assignment], int]) -> list[Record]:
    pool = Pool(job, start, lambda: time.sleep(0.01))
    cores = resources.cores()
    idle = cores // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    limits = Limits(max(idle, min(cores, len(job.models))), cores)
    try:
        records = sorted(pool.run(limits), key=lambda record: record.name)
    finally:
        pool.kill_all()
    # A training step, say, raises without gradients, and that traceback would only mislead.
    ran = [record for record in records if record.status is not Status.EAGER_1ST_RUN_FAIL]
    for record in ran or records:
        sys.stderr.write(logs.tail(Path(record.log)).decode(errors="replace"))
    return records


def _work(check: Check, kept: tuple[str, str], assignment: Assignment) -> None:
    faulthandler.enable(2)
    faulthandler.register(DUMP_STACK, 2, chain=True)
    result = Path(assignment.result)
    earlier = left.record if (left := Note.read(result)) else None
    check = replace(check, model=replace(check.model, name=str(assignment.model)))
    starting.collect_seldom()
    torch._dynamo.reset()
    # Two checks share the cores, but two threads are kept, so that kernels are still parallel.
    torch.set_num_threads(min(torch.get_num_threads(), max(2, assignment.compile_threads)))
    keep_kernels(*kept, check.settings.device, together=assignment.together)

    def progress(note: Note) -> None:
        effects = {**note.record.effects, JOINT: joint_builds_used()}
        replace(note, record=replace(note.record, effects=effects)).write(result)

    if assignment.helps:
        assignment.use_own_cache()
        return progress(Note(check.help(progress, assignment.shared)))
    return progress(Note(check.run(progress, earlier, assignment.shared)))


def _fork(checks: Sequence[Check], kept: tuple[str, str], assignment: Assignment) -> int:
    def work(assignment: Assignment) -> None:
        assert assignment.model is not None
        atexit._clear()  # the user's hooks would delete the user's temporary files
        if compilers := sys.modules.get("torch._inductor.async_compile"):
            compilers.AsyncCompile.pool.cache_clear()  # its threads are gone
        sys.stdout = sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        _on_a_new_thread(functools.partial(_work, checks[assignment.model], kept, assignment))

    return starting.fork(work, assignment)


def _on_a_new_thread(work: Callable[[], None]) -> None:
    """The OpenMP pool of the thread that forked is gone, and a parallel op would wait for it."""
    modes = [
        *torch.overrides._get_current_function_mode_stack(),
        *_python_dispatch._get_current_dispatch_mode_stack(),
    ]

    def under_the_same_modes() -> None:
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            starting.on_a_roomy_stack(work)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(contextvars.copy_context().run, under_the_same_modes).result()


@functools.cache
def _warm_up(backend: str, kept: tuple[str, str]) -> None:
    """What the compiler sets up on first use is then paid for once, and not by every fork.

    The model needs no kernel, since this process would precompile a header of its own for one.
    """
    config = torch._inductor.config
    passes = {name: None for name in config.get_config_copy() if re.search("custom.*_pass$", name)}
    with ExitStack() as stack:
        if backend == "inductor":
            stack.enter_context(getting_ready(lambda: keep_kernels(*kept, "cpu")))
            import_inductor()
        with torch.inference_mode(False), config.patch(passes), torch.enable_grad():
            rows = Inputs.of(torch.arange(64.0).view(2, 32))
            subject = Subject(torch.nn.Linear(32, 32, bias=False), rows, 2)
            settings = Settings(backend=backend, mode="training", iterations=1)
            Check(subject, Model("", "call", ""), settings, backend).run(in_the_users_process=True)
