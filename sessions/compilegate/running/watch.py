"""Checking what ``pytest --compilegate`` or ``compilegate watch`` has recorded."""

from __future__ import annotations

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

from compilegate_runner.protocol import RECORDED

from ..catalog.project import Project
from ..catalog.recordings import read_recording, refuse_changes, require_calls
from ..catalog.selection import without_the_empty
from ..options.derived import settings_of
from ..options.table import MODES, Mode, Options
from ..support.errors import UsageError
from ..support.files import shown
from ..support.probes import chosen_probes
from .execute import Executed, execute
from .execution import Request
from .folders import claimed, results_folder


def check_recording(request: Request, folder: Path) -> Executed:
    """In both modes, and on each device that the calls were made on."""
    project, user, recording = request.project, request.user, read_recording(folder)
    require_calls(recording)
    results = results_folder(project, user) / folder.name
    own = Options() if user.chose("pins") else Options(python=sys.executable)
    own |= Options(recording=shown(folder))
    devices = [user.device] if user.device else sorted({call.device for call in recording.calls})
    modes = [user.mode] if user.chose("mode") else MODES

    def check(device: str, mode: Mode) -> Executed:
        run = Options(device=device, mode=mode, output=f"{mode}_{folder.name}_{device}.csv")
        if device != "cpu":  # as plain torch.compile has it
            run |= Options(disable_cudagraphs=True)
        return execute(replace(request, user=own | user | run, folder=results))

    with claimed(results, ""):
        runs = without_the_empty(product(devices, modes), lambda run: check(*run), lambda _: True)
    return Executed({path: one for run in runs for path, one in run.results.items()}, [])


def request_for(project: Project, user: Options) -> Request:
    """Whatever is wrong with the options is said before the user's code has run."""
    if user.chose("output", "recording"):
        raise UsageError(
            "watching names its own files. Use --output-directory to move the results."
        )
    refuse_changes(user)
    chosen_probes(user.probes)
    settings_of(user)
    return Request(project, project.bench(RECORDED), 1, user)
