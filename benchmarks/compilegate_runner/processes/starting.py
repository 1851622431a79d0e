"""Starting a worker in a process group of its own, as a fork or as a fresh interpreter."""

from __future__ import annotations

import atexit
import ctypes
import gc
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

from ..protocol import BOOT
from .assignment import Assignment

_PR_SET_PDEATHSIG = 1
_SECONDS_FOR_A_HOOK = 3


def fork(work: Callable[[Assignment], None], assignment: Assignment, *private_fds: int) -> int:
    if pid := _fork():
        with suppress(OSError):  # both sides do this, so that neither can win a race
            os.setpgid(pid, pid)
        return pid

    def start() -> None:
        os.setpgid(0, 0)
        for private in private_fds:
            os.close(private)
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
        log = os.open(assignment.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        die_with_parent()
        gc.enable()
        work(assignment)

    return run_to_the_end(start)


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def bare_fork(work: Callable[[], object]) -> int:
    """It runs no exit hook and prints no error. Its status says whether ``work`` raised."""
    if pid := _fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def _fork() -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*use of fork.. may lead to deadlocks")
        return os.fork()


def collect_seldom() -> None:
    gc.freeze()  # or collections in a fork would touch, and so copy, every page
    # Dynamo and Inductor allocate millions of long-lived objects; rescanning them is wasted time.
    gc.set_threshold(200_000, 20, 100)


def on_a_roomy_stack(work: Callable[[], None]) -> None:
    """CPython maps memory for each call that outgrows its 16 kB of frames, and unmaps it on return.

    Dynamo's deep recursion does that all the time. A huge frame brings as much room for the next.
    """
    work()


on_a_roomy_stack.__code__ = on_a_roomy_stack.__code__.replace(co_stacksize=2**16)


def run_to_the_end(work: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        on_a_roomy_stack(work)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _finish(code)


def _finish(code: int) -> NoReturn:
    """The parts of interpreter shutdown in which a damaged process shows its damage."""
    try:
        # Threads that the model left running are not waited for, and exit hooks only briefly.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_FOR_A_HOOK, _SECONDS_FOR_A_HOOK)
        atexit._run_exitfuncs()
        signal.setitimer(signal.ITIMER_REAL, 0)
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset()
        gc.collect()
        with suppress(AttributeError):  # makes glibc walk, and so check, its free lists
            ctypes.CDLL(None).malloc_trim(0)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def spawn(verb: str, file: str, assignment: Assignment, **variables: str) -> int:
    command = [sys.executable, "-u", str(BOOT), verb, file, json.dumps(asdict(assignment))]
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, assignment.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    env = {**os.environ, **variables}
    return os.posix_spawn(sys.executable, command, env, file_actions=actions, setpgroup=0)


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
