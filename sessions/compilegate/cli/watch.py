"""Run a script as it is, and then check the calls that it made."""

from __future__ import annotations

import argparse
import json
import shlex
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from compilegate_runner.protocol import BOOT
from compilegate_runner.records import how_it_ended

from ..catalog.project import load_project
from ..envs.environments import interpreter
from ..options.flags import add_flags
from ..options.table import Options
from ..running.execute import conclude
from ..running.watch import check_recording, request_for
from ..support.cache import locked
from ..support.console import notice
from ..support.errors import UsageError, unknown
from ..support.files import digest
from ..support.recordings import recording_folder, start_afresh, watch_of

EXAMPLES = ("train.py --epochs 1", "--package mylib -m mylib.train --epochs 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--package",
        action="append",
        default=[],
        metavar="NAME",
        help="also check the modules of this package, and not only what the script compiles",
    )
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help="the script, and then its own arguments")
    add_flags(parser)


def run(package: list[str], module: list[str] | None, script: list[str], user: Options) -> int:
    script = script[1:] if script[:1] == ["--"] and not module else script
    command = ["-m", *module, *script] if module else script
    if not command:
        raise UsageError("name a script, or a module with -m. See `compilegate watch --help`.")
    if not (module or Path(script[0]).exists()):
        raise unknown("script", script[0], map(str, Path(script[0]).parent.glob("*.py")))
    name = module[0] if module else Path(script[0]).resolve().stem
    request, watch = request_for(load_project(), user), watch_of(package, f"{name}/")
    folder = recording_folder(request.project.root, f"watch-{name}")
    python = str(interpreter(user.python or sys.executable))
    with locked(f"recording-{digest(folder)}", f"another watch of {name}"):
        start_afresh(folder)
        start = [python, str(BOOT), "watch", json.dumps(asdict(watch)), str(folder)]
        if status := _run_script([*start, *command]):
            notice(f"{shlex.join(command[:2] if module else command[:1])} {how_it_ended(status)}")
        try:
            verdict = conclude(request, check_recording(request, folder))
        except UsageError as error:
            if not status:
                raise
            notice(f"error: {error}")
    return (status if status > 0 else 128 - status) if status else verdict


def _run_script(command: list[str]) -> int:
    """Ctrl-C is the script's to handle. What it did until then is still checked."""
    with subprocess.Popen(command) as process:
        usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return process.wait()
        finally:
            signal.signal(signal.SIGINT, usual)
            process.terminate()
