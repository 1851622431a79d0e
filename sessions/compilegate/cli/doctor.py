"""Check the compiler, device, disk, pins and reachability, each with its remedy."""

from __future__ import annotations

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..catalog.project import Project, load_project
from ..catalog.suites import Suite
from ..envs import git
from ..envs.installer import Installer
from ..envs.locks import lock_for
from ..running import machine
from ..running.workspace import needs_of
from ..support import commands
from ..support.cache import cache_directory
from ..support.console import say, table
from ..support.errors import CompilegateError, NetworkError
from ..support.secrets import redact

EXAMPLES = ("",)
_GIGABYTES_FOR_AN_ENV = 12  # a CUDA build of torch, and the installer's cache of it


class _Result(NamedTuple):
    state: str  # ok, warning or problem
    name: str
    text: str


def run() -> int:
    results = list(_examine(load_project()))
    say(table([[state, name, redact(text)] for state, name, text in results]))
    return int(any(result.state == "problem" for result in results))


def _examine(project: Project) -> Iterator[_Result]:
    suites = [
        project.suite(name)
        for name in sorted({config.row.suite for config in project.configs.values()})
    ]
    yield _compiler()
    for device in sorted({config.options.device for config in project.configs.values()} - {"cpu"}):
        yield _device(device)
    yield _disk()
    for suite in suites:
        yield _pins(project, suite)
    yield _index()
    yield from _repositories(project, suites)


def _compiler() -> _Result:
    if not (version := machine.compiler()):
        return _Result(
            "problem", "compiler", "Inductor needs a C++ compiler. Install g++, or set CXX."
        )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cpp")
        source.write_text("#include <Python.h>\n#include <omp.h>\n")
        include = sysconfig.get_path("include")
        try:
            commands.run([machine.compiler_command(), "-fsyntax-only", f"-I{include}", source])
        except commands.CommandFailed:
            remedy = (
                "Install the development packages of Python and OpenMP (python3-dev, libomp-dev)."
            )
            return _Result("problem", "compiler", f"{version} lacks Python.h or omp.h. {remedy}")
    return _Result("ok", "compiler", version)


def _device(device: str) -> _Result:
    if device != "cuda":
        return _Result(
            "warning", "device", f"only torch can see {device}. Run one model to check it."
        )
    if machine.may_have(device):
        return _Result(
            "ok", "device", machine.describe(device)["gpus"] or "a GPU driver is present"
        )
    remedy = (
        "Accuracy configs run on the CPU instead; in CI, pass --device cpu or use a GPU runner."
    )
    return _Result("warning", "device", f"no GPU driver. {remedy}")


def _disk() -> _Result:
    folder = cache_directory()
    free = shutil.disk_usage(folder).free / 1e9
    if free >= _GIGABYTES_FOR_AN_ENV and os.access(folder, os.W_OK):
        return _Result("ok", "disk", f"{free:.0f} GB free in {folder}")
    remedy = "Run `compilegate prune`, or point COMPILEGATE_CACHE and UV_CACHE_DIR elsewhere."
    return _Result(
        "problem",
        "disk",
        f"a new env needs {_GIGABYTES_FOR_AN_ENV} GB, and {folder} has {free:.0f}. {remedy}",
    )


def _pins(project: Project, suite: Suite) -> _Result:
    name = f"pins of {suite.name}"
    try:
        needs = needs_of(project, suite)
    except CompilegateError as error:
        return _Result("problem", name, str(error))
    try:
        lock_for(needs, Installer(), strict=True)
    except CompilegateError as error:
        return _Result("warning", name, str(error))
    return _Result(
        "ok", name, ", ".join(f"{key} {pin.label}" for key, pin in needs.pins.pins.items())
    )


def _index() -> _Result:
    try:
        return _Result(
            "ok", "package index", f"it offers torch up to {Installer().releases('torch')[0]}"
        )
    except (CompilegateError, IndexError):
        return _Result(
            "problem",
            "package index",
            "it offers no torch. Check the network, and `pip config list`.",
        )


def _repositories(project: Project, suites: list[Suite]) -> Iterator[_Result]:
    remotes = {}
    for suite in suites:
        try:
            pins = needs_of(project, suite).pins.pins.values()
        except CompilegateError:  # reported above
            continue
        remotes.update({pin.name: pin.remote for pin in pins if not pin.version})
    for name, remote in remotes.items():
        try:
            git.require_reachable(remote)
            yield _Result("ok", f"repository of {name}", remote)
        except NetworkError as error:
            remedy = "Unless it is cached, point git at a mirror with url.<mirror>.insteadOf."
            yield _Result("warning", f"repository of {name}", f"{error}. {remedy}")
