"""Checking that this machine can run the project's configs."""

from __future__ import annotations

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..catalog.project import Project
from ..catalog.suites import Suite
from ..envs import git
from ..envs.installer import Installer
from ..envs.locks import lock_for
from ..running import machine
from ..running.workspace import needs_of
from ..support import commands
from ..support.cache import cache_directory
from ..support.errors import CompilegateError, NetworkError

_GIGABYTES_FOR_AN_ENV = 12  # a CUDA build of torch, and the installer's cache of it


class Check(NamedTuple):
    state: str  # ok, warning or problem
    name: str
    text: str


def examine(project: Project) -> Iterator[Check]:
    suites = [
        project.suite(name)
        for name in sorted({each.row.suite for each in project.configs.values()})
    ]
    yield _compiler()
    for device in sorted({each.options.device for each in project.configs.values()} - {"cpu"}):
        yield _device(device)
    yield _disk()
    for suite in suites:
        yield _pins(project, suite)
    yield _index()
    yield from _repositories(project, suites)


def _compiler() -> Check:
    if not (version := machine.compiler()):
        return Check(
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
            return Check("problem", "compiler", f"{version} lacks Python.h or omp.h. {remedy}")
    return Check("ok", "compiler", version)


def _device(device: str) -> Check:
    if device != "cuda":
        return Check(
            "warning", "device", f"only torch can see {device}. Run one model to check it."
        )
    if machine.may_have(device):
        return Check("ok", "device", machine.describe(device)["gpus"] or "a GPU driver is present")
    remedy = (
        "Accuracy configs run on the CPU instead; in CI, pass --device cpu or use a GPU runner."
    )
    return Check("warning", "device", f"no GPU driver. {remedy}")


def _disk() -> Check:
    folder = cache_directory()
    free = shutil.disk_usage(folder).free / 1e9
    if free >= _GIGABYTES_FOR_AN_ENV and os.access(folder, os.W_OK):
        return Check("ok", "disk", f"{free:.0f} GB free in {folder}")
    remedy = "Run `compilegate prune`, or point COMPILEGATE_CACHE and UV_CACHE_DIR elsewhere."
    return Check(
        "problem",
        "disk",
        f"a new env needs {_GIGABYTES_FOR_AN_ENV} GB, and {folder} has {free:.0f}. {remedy}",
    )


def _pins(project: Project, suite: Suite) -> Check:
    name = f"pins of {suite.name}"
    try:
        needs = needs_of(project, suite)
    except CompilegateError as error:
        return Check("problem", name, str(error))
    try:
        lock_for(needs, Installer(), strict=True)
    except CompilegateError as error:
        return Check("warning", name, str(error))
    return Check(
        "ok", name, ", ".join(f"{key} {pin.label}" for key, pin in needs.pins.pins.items())
    )


def _index() -> Check:
    try:
        return Check(
            "ok", "package index", f"it offers torch up to {Installer().releases('torch')[0]}"
        )
    except (CompilegateError, IndexError):
        return Check(
            "problem",
            "package index",
            "it offers no torch. Check the network, and `pip config list`.",
        )


def _repositories(project: Project, suites: list[Suite]) -> Iterator[Check]:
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
            yield Check("ok", f"repository of {name}", remote)
        except NetworkError as error:
            remedy = "Unless it is cached, point git at a mirror with url.<mirror>.insteadOf."
            yield Check("warning", f"repository of {name}", f"{error}. {remedy}")
