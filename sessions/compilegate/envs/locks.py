"""Finding the lock that matches what an env needs, or making it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..support import commands
from ..support.console import notice
from ..support.errors import ToolError, UsageError, unknown
from ..support.files import digest, file_name, read_text, shown, write_text
from ..support.secrets import redact, without_password
from ..support.tables import read_toml
from . import wheels
from .installer import Hashed, Installer, local_sources
from .lock_files import Lock, checked_requirement, package_name, read_lock
from .pins import PinSet, same_release

# numpy seeds some models, older Inductors import setuptools, and translation validation needs z3.
_RUNNER_NEEDS = ("numpy", "setuptools", "z3-solver")


@dataclass(frozen=True)
class Needs:
    """What an env must hold. With a ``base``, only what that lock lacks is locked."""

    name: str
    pins: PinSet
    requirements: tuple[str, ...] = ()
    project: Path | None = None
    base: Lock | None = None


def lock_for(needs: Needs, installer: Installer, *, strict: bool, upgrade: bool = False) -> Lock:
    """The committed lock that matches the pins, or else a refreshed one in the topmost layer."""
    paths = [
        layer / "locks" / f"{file_name(needs.name)}.txt" for layer in reversed(needs.pins.layers)
    ]
    existing = [read_lock(path) for path in paths if path.exists() and not upgrade]
    inputs = _inputs(needs)

    def flaw(lock: Lock) -> str:
        return "no longer matches the pins" if lock.inputs != inputs else _gap(lock, needs)

    matching = next((lock for lock in existing if not flaw(lock)), None)
    if matching and not matching.unhashed():
        return matching
    # Another suite may have the same inputs, or at least versions worth starting from.
    others = (other for path in paths for other in sorted(path.parent.glob("*.txt")))
    nearest = [] if upgrade or existing or needs.base else list(map(read_lock, others))
    nearest.sort(key=lambda lock: len(set(lock.inputs) ^ set(inputs)))
    if nearest and not (flaw(nearest[0]) or nearest[0].unhashed()):
        if not strict:
            write_text(paths[0], nearest[0].text())
        return nearest[0]
    state = "does not exist"
    if existing and paths[0].exists():
        state = flaw(existing[0]) or "has no hashes"
    if strict:
        raise UsageError(
            f"the lock {shown(paths[0])} {state}. Run `compilegate lock` and commit the result, "
            "or pass --no-strict to refresh it now."
        )
    why = f", which {state}" if paths[0].exists() and not upgrade else ""
    notice(f"{'refreshing' if paths[0].exists() else 'writing'} the lock {shown(paths[0])}{why}")
    before = matching or next(iter([*existing, *nearest]), Lock((), {}))
    lock = Lock(inputs, _resolve(needs, installer, before, keep_versions=bool(matching)))
    if unhashed := lock.unhashed():
        raise ToolError(f"your index gave no hash for {unhashed[0]}. Lock against one that does.")
    if upgrade and paths[0].exists():
        for line, hashes in read_lock(paths[0]).packages.items():
            if hashes and set(hashes).isdisjoint(lock.packages.get(line) or hashes):
                notice(f"the files of {line} have changed. Make sure that you trust the new ones.")
    write_text(paths[0], lock.text())
    return lock


def installable(lock: Lock, needs: Needs) -> Hashed:
    return lock.with_passwords([*_requested(needs), *_project_requirements(needs.project)])


def _requested(needs: Needs) -> list[str]:
    pins = needs.pins
    released = [pin for pin in pins.packages() if pin.version]
    companions = (text for pin in pins.packages() for text in pin.companions or ())
    where = f"requirements of {needs.name}"
    extras = [checked_requirement(text, where) for text in (*needs.requirements, *companions)]
    return [
        *(wheels.release_requirement(pin, pins.build) for pin in released),
        *extras,
        *_RUNNER_NEEDS,
    ]


def _inputs(needs: Needs) -> tuple[str, ...]:
    built = [
        f"{pin.package} built from {pin.commit}" for pin in needs.pins.packages() if pin.from_source
    ]
    project = [f"project {_project_digest(needs.project)}"] if needs.project else []
    base = [f"base {digest(list(needs.base.packages))}"] if needs.base else []
    # A local wheel lies elsewhere in each clone, so a lock has only its name and what it needs.
    local = {
        wheels.release_requirement(pin, needs.pins.build): (
            f"{pin.wheel.name} needing {digest(wheels.dependencies(pin.wheel, needs.pins))}"
        )
        for pin in needs.pins.packages()
        if pin.wheel
    }
    requested = (local.get(text, text) for text in _requested(needs))
    return tuple(sorted(map(_public, {*requested, *built, *project, *base})))


def _public(requirement: str) -> str:
    name, at, url = requirement.partition("@")
    return name + at + redact(url)


def _project_digest(folder: Path) -> str:
    """Changes when the project's dependencies may have, and for little else."""
    pyproject = folder / "pyproject.toml"
    declared = read_toml(pyproject).get("project") if pyproject.exists() else None
    if declared is not None and "dependencies" not in declared.get("dynamic", ()):
        return digest(declared.get("dependencies", []))
    files = [folder / name for name in ("setup.py", "setup.cfg", "requirements.txt")]
    if declared is None and not any(path.exists() for path in files[:2]):
        raise UsageError(
            f"{shown(folder)} has no [project] table or setup.py, so it cannot be installed. "
            "Add one, or remove `project` from the suite."
        )
    return digest([read_text(path) for path in files if path.exists()])


def _project_requirements(folder: Path | None) -> list[str]:
    pyproject = folder and folder / "pyproject.toml"
    declared = read_toml(pyproject).get("project", {}) if pyproject and pyproject.exists() else {}
    return [checked_requirement(text, str(pyproject)) for text in declared.get("dependencies", [])]


def _gap(lock: Lock, needs: Needs) -> str:
    """What a lock lacks although its inputs are right, as after a bad merge."""
    for line in map(Requirement, lock.packages):
        if not (line.url or re.fullmatch(r"===?[^,*]+", str(line.specifier))):
            return f"gives no exact version of {line.name}"
    held = {**(needs.base.versions() if needs.base else {}), **lock.versions()}
    built = {pin.package for pin in needs.pins.packages() if pin.from_source or pin.wheel}
    for wanted in map(Requirement, [*_requested(needs), *_project_requirements(needs.project)]):
        name = canonicalize_name(wanted.name)
        if name in built or (wanted.marker and not wanted.marker.evaluate()):
            continue
        if name not in held or (held[name] and not wanted.specifier.contains(held[name], True)):
            return f"lacks {wanted.name}{wanted.specifier}"
    return ""


def _resolve(needs: Needs, installer: Installer, before: Lock, *, keep_versions: bool) -> Hashed:
    pins = needs.pins
    built = {
        pin.package: wheels.wheel_for(pin, pins, installer)
        for pin in pins.packages()
        if pin.from_source
    }
    fixed = list(needs.base.with_passwords(_requested(needs))) if needs.base else []
    requirements = [*_requested(needs), *fixed]
    requirements += [text for wheel in built.values() for text in wheels.dependencies(wheel, pins)]
    if needs.project:
        requirements.append(f"-e {needs.project.as_uri()}")
    # The resolver is shown our own wheels in place of whatever release others ask for.
    overrides = [f"{package} @ {wheel.as_uri()}" for package, wheel in built.items()]
    if built or any(pin.wheel for pin in pins.packages()):
        overrides += [
            wheels.release_requirement(pin, pins.build) for pin in pins.packages() if pin.version
        ]
    exact = [line for line in before.packages if re.match(r"[\w.-]+==[\w.+!]+( ;|$)", line)]
    if keep_versions:
        requirements += exact
    try:
        resolved = installer.resolve(requirements, exact, overrides, hashes=True)
    except commands.CommandFailed as error:
        _blame_a_version(pins, installer)
        raise UsageError(
            f"the pins of {needs.name} cannot be installed together. Move tied pins together "
            f"(torch, vision and triton), and check your package index.\n{error.output}"
        ) from None
    own = (pin.package for pin in pins.packages() if pin.wheel)
    present = {*built, *own, *map(package_name, fixed)}
    return {
        without_password(line): hashes
        for line, hashes in _trusted(Lock((), resolved), before).items()
        if package_name(line) not in present
    }


def _trusted(new: Lock, before: Lock) -> Hashed:
    """A package that stays keeps the hashes that it had: a swapped file must not be locked in."""
    kept = {line.partition(" ;")[0]: hashes for line, hashes in before.packages.items()}
    local = set(map(package_name, local_sources(new.packages)))
    builds = {lock.versions().get("torch", "").partition("+")[2] for lock in (before, new)}
    trusted: dict[str, Sequence[str]] = {}
    for line, hashes in new.packages.items():
        name, known = package_name(line), kept.get(line.partition(" ;")[0], ())
        if name in local:
            trusted[line] = ()
        elif name == "triton" and len(builds) > 1:  # PyTorch's index has other files of one name
            trusted[line] = sorted({*known, *hashes})
        else:
            trusted[line] = known or hashes
    return trusted


def _blame_a_version(pins: PinSet, installer: Installer) -> None:
    """Only where we see every index that the resolver saw, and none has the release."""
    if pins.build.flavour and not (pins.build.index or pins.build.nightly):
        return
    for pin in (pin for pin in pins.packages() if pin.version and not pin.wheel):
        try:
            releases = installer.releases(pin.package, previews=True)
        except commands.CommandFailed:
            return
        if any(same_release(pin.version, release) for release in releases):
            continue
        if Version(pin.version).is_devrelease and not pins.build.index:
            raise UsageError(
                f"{pin.file}: your index has no {pin.package} {pin.version}. For a nightly, write "
                "the address of PyTorch's nightly index in build.txt."
            )
        raise unknown(f"{pin.package} release", pin.version, releases, pin.file)
