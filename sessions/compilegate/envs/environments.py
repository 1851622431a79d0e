"""Virtualenvs shared by every session with the same lock, and interpreters used as they are."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from compilegate_runner.protocol import BOOT

from ..support import commands
from ..support.cache import SCRATCH_PREFIX, cache_directory, locked
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import digest, file_stamp, read_json, write_json
from ..support.progress import live
from . import wheels
from .installer import (
    OLDEST_PYTHON,
    Installer,
    create_virtualenv,
    interpreter_key,
    isolated_environ,
)
from .lock_files import Lock
from .locks import Needs, installable, lock_for
from .pins import Pin, PinSet, same_release

_STAMP = "ready.json"


@dataclass(frozen=True)
class Environment:
    """``key`` fingerprints the contents. An interpreter that we did not build has none."""

    python: Path
    python_version: str
    versions: Mapping[str, str]
    checks: Mapping[str, str]
    commits: Mapping[str, str]
    key: str = ""
    differences: Mapping[str, str] = field(default_factory=dict)

    def environ(self) -> dict[str, str]:
        inherited = isolated_environ() if self.key else _users_environ()
        path = os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])
        return {**inherited, "PATH": path}


def _users_environ() -> dict[str, str]:
    environ = dict(os.environ)
    if environ.pop("PYTHONDONTWRITEBYTECODE", ""):
        # Compiling torch's sources anew takes half a minute. This too leaves their folder alone.
        environ.setdefault("PYTHONPYCACHEPREFIX", str(cache_directory("bytecode")))
    return environ


@contextmanager
def pinned(needs: Needs, *, strict: bool) -> Iterator[Environment]:
    """Build the env unless a whole one exists, and keep it from being pruned while in use."""
    installer = Installer(needs.pins.build)
    lock = lock_for(needs, installer, strict=strict)
    built = sorted(
        repr((pin.commit, pin.build)) for pin in needs.pins.packages() if pin.from_source
    )
    local = [(pin.wheel, file_stamp(pin.wheel)) for pin in needs.pins.packages() if pin.wheel]
    key = digest(lock.fingerprint(), [*built, *local], needs.project, interpreter_key())
    home = cache_directory("envs") / key
    with locked(f"use-{key}", "the pruning of an env", shared=True):
        with locked(f"build-{key}", f"another session to build the {needs.name} env"):
            if (stamp := _read_stamp(home)) is None:
                with live(lambda: f"building the {needs.name} env"):
                    stamp = _build(home, needs, lock, installer)
        (home / _STAMP).touch()
        inventory = stamp["inventory"]
        yield Environment(
            home / stamp["folder"] / "bin" / "python",
            inventory["python"],
            inventory["versions"],
            {pin.name: _verify(pin, inventory) for pin in _installed(needs.pins, lock)},
            _commits(needs.pins, inventory),
            key,
        )


def _installed(pins: PinSet, lock: Lock) -> list[Pin]:
    return [
        pin
        for pin in pins.packages()
        if not pin.marker or pin.from_source or pin.wheel or pin.package in lock.versions()
    ]


def _commits(pins: PinSet, inventory: Mapping[str, Any]) -> dict[str, str]:
    recorded = inventory["commits"]
    return {pin.name: recorded[pin.module] for pin in pins.packages() if pin.module in recorded}


def _contents(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("lib/*/site-packages/*.dist-info"))


def _read_stamp(home: Path) -> dict[str, Any] | None:
    """The stamp is written last, and counts only while the env still holds what it says."""
    with suppress(UsageError, KeyError, TypeError):
        stamp: dict[str, Any] = read_json(home / _STAMP)
        folder = home / stamp["folder"]
        if (folder / "bin" / "python").exists() and _contents(folder) == stamp["contents"]:
            return stamp
    return None


def _build(home: Path, needs: Needs, lock: Lock, installer: Installer) -> dict[str, Any]:
    started = time.monotonic()
    notice(f"building the {needs.name} env ({len(lock.versions())} packages) in {home}")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(exist_ok=True)
    # A new folder for each attempt: the installer of a killed session may still be writing.
    folder = Path(tempfile.mkdtemp(prefix="env-", dir=home))
    try:
        python = create_virtualenv(folder)
        from_source = [pin for pin in needs.pins.packages() if pin.from_source]
        built = [wheels.wheel_for(pin, needs.pins, installer).as_uri() for pin in from_source]
        local = (pin for pin in needs.pins.packages() if pin.wheel)
        built += [wheels.release_requirement(pin, needs.pins.build) for pin in local]
        project = [f"-e {needs.project.as_uri()}"] if needs.project else []
        installer.install(
            python, {**installable(lock, needs), **dict.fromkeys(built + project, ())}
        )
        # Importing also writes the bytecode of just those modules that every run will need.
        modules = [pin.module for pin in _installed(needs.pins, lock)]
        inventory = _inventory(python, modules, isolated_environ())
        _check_install(lock, inventory)
    except BaseException:
        shutil.rmtree(home, ignore_errors=True)
        raise
    stamp = {
        "version": 1,
        "folder": folder.name,
        "contents": _contents(folder),
        "inventory": inventory,
    }
    write_json(home / _STAMP, stamp)
    notice(f"built the env in {time.monotonic() - started:.0f} s")
    return stamp


def _inventory(python: Path, modules: list[str], env: Mapping[str, str]) -> dict[str, Any]:
    output = commands.run([python, BOOT, "inventory", *modules], env=env)
    try:
        inventory: dict[str, Any] = json.loads(output.splitlines()[-1])
    except (ValueError, IndexError):
        raise UsageError(f"{python} did not answer as Python does. Name an interpreter.") from None
    return inventory


def _check_install(lock: Lock, inventory: Mapping[str, Any]) -> None:
    for module, error in inventory["import_errors"].items():
        raise UsageError(
            f"{module} does not import under these pins: {error}\nPin another version."
        )
    for package, version in lock.versions().items():
        found = inventory["versions"].get(package, "nothing")
        if version and not same_release(version, found):
            raise UsageError(
                f"the lock has {package} {version}, but {found} was installed. "
                "Check your installer's overrides."
            )


def _verify(pin: Pin, inventory: Mapping[str, Any]) -> str:
    """Say how the pin was checked. A wheel from another commit is an error."""
    recorded = inventory["commits"].get(pin.module)
    if pin.from_source:
        return f"built from commit {pin.commit}"
    if not (pin.commit and recorded):
        return f"{pin.version}, checked by version only"
    if recorded != pin.commit:
        raise UsageError(
            f"{pin.file} pins commit {pin.commit}, but {pin.package} {pin.version} was built "
            f"from {recorded}. Correct the commit or the release."
        )
    return f"{pin.version}, commit {pin.commit} verified"


def interpreter(python: str) -> Path:
    if (found := shutil.which(python)) is None:
        raise UsageError(f"--python {python} is not a program. Name an interpreter that has torch.")
    return Path(found).absolute()  # not resolved: a virtualenv's python is a link out of it


def existing(python: str, pins: PinSet) -> Environment:
    """Use an interpreter as it is, and note how it differs from the pins."""
    path = interpreter(python)
    by_commit = [f"{pin.module}?" for pin in pins.packages() if pin.commit or pin.name == "torch"]
    inventory = _inventory(path, by_commit, _users_environ())
    if Version(inventory["python"].rstrip("+")) < Version(OLDEST_PYTHON):
        raise UsageError(f"{python} is Python {inventory['python']}. Use {OLDEST_PYTHON} or newer.")
    if error := inventory["import_errors"].get("torch"):
        raise UsageError(f"{python} cannot import torch ({error}). Install it, or drop --python.")
    checks, differences = {}, {}
    for pin in pins.packages():
        version, commit = (
            inventory["versions"].get(pin.package),
            inventory["commits"].get(pin.module),
        )
        other_commit = bool(pin.commit and commit and commit != pin.commit)
        if version is None:
            checks[pin.name] = f"not installed, but pinned at {pin.label}"
        elif pin.version and not same_release(pin.version, version):
            differences[pin.name] = version.partition("+")[0] if "+git" not in version else version
        elif other_commit or (pin.from_source and not commit):
            differences[pin.name] = commit[:12] if commit else version
        else:
            checks[pin.name] = f"{version}, as pinned"
    checks.update(
        {name: f"{found}, but pinned at {pins[name].label}" for name, found in differences.items()}
    )
    return Environment(
        path,
        inventory["python"],
        inventory["versions"],
        checks,
        _commits(pins, inventory),
        "",
        differences,
    )


def prune(days: float) -> list[Path]:
    """Remove the envs that no session is using or has used for so long, and half-built ones."""
    removed = []
    for home in sorted(cache_directory("envs").iterdir()):
        if not (cache_directory("locks") / f"build-{home.name}").exists():
            continue  # we never built it: others may keep things in the cache folder too
        with suppress(BlockingIOError), locked(f"use-{home.name}", "", wait=False):
            stamp = home / _STAMP
            if not stamp.exists() or time.time() - stamp.stat().st_mtime >= days * 86_400:
                stamp.unlink(missing_ok=True)
                shutil.rmtree(home)
                for belongings in ("extras", "toolchain"):
                    shutil.rmtree(cache_directory(belongings) / home.name, ignore_errors=True)
                removed.append(home)
    # What killed sessions left behind. A day at least, so that no running one loses its files.
    for path in cache_directory("scratch").glob(f"{SCRATCH_PREFIX}*"):
        if time.time() - path.stat().st_mtime >= max(days, 1) * 86_400:
            shutil.rmtree(path, ignore_errors=True)
    return removed
