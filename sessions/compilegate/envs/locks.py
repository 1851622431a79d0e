"""Lock files: every package of an env at an exact version, under the inputs that led to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..support import commands
from ..support.console import notice
from ..support.errors import UsageError, require_version, unknown
from ..support.files import digest, file_name, folder_digest, read_text, shown, write_text
from ..support.secrets import redact
from ..support.tables import read_toml
from . import wheels
from .installer import Installer, local_sources
from .pins import PinSet, same_release

FORMAT = 1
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


@dataclass(frozen=True)
class Lock:
    inputs: tuple[str, ...]
    packages: tuple[str, ...]

    def text(self) -> str:
        head = [f"# compilegate lock, format {FORMAT}. Refresh it with `compilegate lock`."]
        return "\n".join([*head, *(f"# input: {each}" for each in self.inputs), *self.packages, ""])

    def fingerprint(self) -> list[str]:
        """The packages, and the state of local wheels and folders: an edit changes no name."""
        states = [
            folder_digest(path)
            if path.is_dir()
            else f"{path.stat().st_size} {path.stat().st_mtime_ns}"
            for path in local_sources(self.packages).values()
            if path.exists()
        ]
        return [*self.packages, *states]

    def versions(self) -> dict[str, str]:
        """The packages that this platform and interpreter get."""
        return {
            canonicalize_name(each.name): str(each.specifier).removeprefix("==")
            for each in map(Requirement, self.packages)
            if each.marker is None or each.marker.evaluate()
        }


def package_name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def checked_requirement(text: str, where: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f"{where}: {text[:80]!r} is no requirement. Write name==version."
        ) from None


def read_lock(path: Path) -> Lock:
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    head = re.match(r"# compilegate lock, format (\d+)", lines[0] if lines else "")
    if head:
        require_version(int(head[1]), FORMAT, shown(path))
    inputs = [line.removeprefix("# input: ") for line in lines if line.startswith("# input: ")]
    packages = [line for line in lines if not line.startswith("#")]
    for line in packages:
        checked_requirement(line, f"{shown(path)} (remove it to have it made again)")
    return Lock(tuple(inputs), tuple(packages))


def lock_for(needs: Needs, installer: Installer, *, strict: bool, upgrade: bool = False) -> Lock:
    """The committed lock that matches the pins, or else a refreshed one in the topmost layer."""
    paths = [
        layer / "locks" / f"{file_name(needs.name)}.txt" for layer in reversed(needs.pins.layers)
    ]
    existing = [read_lock(path) for path in paths if path.exists() and not upgrade]
    inputs = _inputs(needs)
    for lock in existing:
        if lock.inputs == inputs and (needs.base or _holds_the_pins(lock, needs.pins)):
            return lock
    # Another suite may have the same inputs, or at least versions worth starting from.
    others = [read_lock(path) for each in paths for path in sorted(each.parent.glob("*.txt"))]
    others = [] if upgrade or existing or needs.base else others
    others.sort(key=lambda lock: len(set(lock.inputs) ^ set(inputs)))
    if others and others[0].inputs == inputs and _holds_the_pins(others[0], needs.pins):
        if not strict:
            write_text(paths[0], others[0].text())
        return others[0]
    state = "no longer matches the pins" if paths[0].exists() else "does not exist"
    if strict:
        raise UsageError(
            f"the lock {shown(paths[0])} {state}. Run `compilegate lock` and commit the result, "
            "or pass --no-strict to refresh it now."
        )
    notice(f"refreshing the lock {shown(paths[0])}" + ("" if upgrade else f", which {state}"))
    preferred = next((each.packages for each in (*existing, *others)), ())
    lock = Lock(inputs, tuple(_resolve(needs, installer, preferred)))
    write_text(paths[0], lock.text())
    return lock


def _requested(needs: Needs) -> list[str]:
    pins = needs.pins
    released = [pin for pin in pins.packages() if pin.version]
    extras = [
        checked_requirement(each, f"requirements of {needs.name}") for each in needs.requirements
    ]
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
    base = [f"base {digest(needs.base.packages)}"] if needs.base else []
    return tuple(sorted(map(_public, {*_requested(needs), *built, *project, *base})))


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


def _holds_the_pins(lock: Lock, pins: PinSet) -> bool:
    locked = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", "\n".join(lock.packages), re.MULTILINE))
    released = (
        pin for pin in pins.packages() if pin.version and (pin.package in locked or not pin.marker)
    )
    return all(same_release(pin.version, locked.get(pin.package, "")) for pin in released)


def _resolve(needs: Needs, installer: Installer, preferred: Sequence[str]) -> Iterable[str]:
    pins = needs.pins
    built = [pin for pin in pins.packages() if pin.from_source]
    fixed = needs.base.packages if needs.base else ()
    requirements = [*_requested(needs), *fixed]
    for pin in built:
        requirements += wheels.dependencies(wheels.wheel_for(pin, pins, installer), pins)
    if needs.project:
        requirements.append(f"-e {needs.project.as_uri()}")
    # The resolver is shown the built wheels in place of whatever release others ask for.
    overrides = [
        f"{pin.package} @ {wheels.wheel_for(pin, pins, installer).as_uri()}" for pin in built
    ]
    if built:
        overrides += [
            wheels.release_requirement(pin, pins.build) for pin in pins.packages() if pin.version
        ]
    try:
        resolved = installer.resolve(requirements, preferred, overrides)
    except commands.CommandFailed as error:
        _blame_a_version(pins, installer)
        raise UsageError(
            f"the pins of {needs.name} cannot be installed together. Move tied pins together "
            f"(torch, vision and triton), and check your package index.\n{error.output}"
        ) from None
    present = {pin.package for pin in built} | set(map(package_name, fixed))
    return [each for each in resolved if package_name(each) not in present]


def _blame_a_version(pins: PinSet, installer: Installer) -> None:
    for pin in (pin for pin in pins.packages() if pin.version):
        try:
            releases = installer.releases(pin.package)
        except commands.CommandFailed:
            return
        if not any(same_release(pin.version, each) for each in releases):
            raise unknown(f"{pin.package} release", pin.version, releases, f"{pin.name}.txt")
