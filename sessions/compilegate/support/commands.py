"""Running other programs, so that none outlives an interrupt."""

from __future__ import annotations

import math
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from compilegate_runner.processes import logs
from compilegate_runner.processes.starting import kill_group

from .errors import ToolError
from .secrets import redact


class CommandFailed(ToolError):
    def __init__(self, program: str, output: str) -> None:
        self.output = redact("\n".join(output.strip().splitlines()[-15:]))
        super().__init__(f"{program} failed:\n{self.output}")


def _start(
    command: Sequence[str | Path],
    cwd: Path | None,
    env: Mapping[str, str] | None,
    output: int | IO[str],
) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        cause = f"cannot run {command[0]}: {error.strerror}"
        raise CommandFailed(Path(command[0]).name, cause) from None


def logged(
    command: Sequence[str | Path],
    log: Path,
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    timeout: float = math.inf,
) -> int | None:
    """Add a command's output to a capped log, and give its status, or None if it took too long.

    What it leaves running is killed, not waited for.
    """
    deadline = time.monotonic() + timeout
    with log.open("a") as file, _start(command, cwd, env, file) as process:
        try:
            while process.poll() is None and time.monotonic() < deadline:
                logs.cap(log)
                time.sleep(0.05)
            return process.returncode
        finally:
            kill_group(process.pid)


def capture(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. A missing program or a timeout raises CommandFailed."""
    program = Path(command[0]).name
    with _start(command, cwd, env, subprocess.PIPE) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise CommandFailed(program, f"no answer within {timeout:g} s") from None
        finally:
            if process.returncode is None:
                kill_group(process.pid)
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Standard output of a command that must succeed."""
    done = capture(command, cwd=cwd, env=env, timeout=timeout)
    if done.returncode:
        raise CommandFailed(Path(command[0]).name, done.stdout + done.stderr)
    return done.stdout


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that clean-up code runs when CI cancels a job."""
    main = threading.current_thread() is threading.main_thread()
    signals = [signal.SIGTERM, signal.SIGHUP] if main else []
    handled = [number for number in signals if signal.getsignal(number) is not signal.SIG_IGN]
    before = [signal.signal(number, signal.default_int_handler) for number in handled]
    try:
        yield
    finally:
        for number, handler in zip(handled, before, strict=True):
            signal.signal(number, handler)
