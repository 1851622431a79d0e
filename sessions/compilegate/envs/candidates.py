"""The values that a pin could take, and the pins that must move with it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ..support.cache import cache_directory, locked
from ..support.commands import CommandFailed
from ..support.errors import ToolError, UsageError, unknown
from ..support.files import digest, write_text
from . import git
from .installer import Installer
from .lock_files import Lock
from .pins import BUILD_FILE, DEFAULT_BUILD, Build, Pin, PinSet, parse_build, parse_pin

NIGHTLY, _NIGHTLY_INDEX = "nightly", "COMPILEGATE_NIGHTLY_INDEX"


@dataclass(frozen=True)
class Move:
    """The pin that was asked to move, then those that must follow. So may the build."""

    pins: tuple[Pin, ...] = ()
    build: Build | None = None

    def write(self, folder: Path) -> None:
        for pin in self.pins:
            write_text(folder / pin.file, pin.text())
        if self.build:
            write_text(folder / BUILD_FILE, self.build.text())


def releases(pin: Pin, build: Build = DEFAULT_BUILD, *, previews: bool = False) -> list[Version]:
    """Oldest first, as the user's own index lists them."""
    try:
        listed = Installer(build).releases(pin.package, previews=previews)
    except CommandFailed as error:
        raise ToolError(
            f"cannot list the releases of {pin.package}. Check your index.\n{error.output}"
        ) from None
    return sorted({Version(Version(text).public) for text in listed})


def newest_patches(versions: Iterable[Version], wanted: SpecifierSet) -> list[Version]:
    """Of each release that matches, such as 2.13, its newest patch that does."""
    return list(
        {version.release[:2]: version for version in sorted(wanted.filter(versions))}.values()
    )


def move(pins: PinSet, name: str, target: str) -> Move:
    """``target`` is a version, a commit, a branch, a tag or ``nightly``; empty is the newest."""
    pin, build = pins[name], pins.build
    if (target == NIGHTLY or (build.nightly and not target)) and _is_of_torch(pin):
        named = os.environ.get(_NIGHTLY_INDEX, "").strip()
        build = parse_build(named, _NIGHTLY_INDEX) if named and not build.nightly else build
        return _to_nightly(pin, replace(pins, build=replace(build, nightly=True)))
    return with_tied(moved_to(pin, target, build), pins)


def _is_of_torch(pin: Pin) -> bool:
    return pin.name == "torch" or pin.follows_torch


def _to_nightly(pin: Pin, pins: PinSet) -> Move:
    """The newest that has its tied packages: theirs are published hours after torch's."""
    listed = releases(pin, pins.build, previews=True)
    nightlies = [pin.at(version=str(version)) for version in listed if version.is_devrelease]
    if not nightlies:
        raise UsageError(
            f"your index has no nightly of {pin.package}. Set {_NIGHTLY_INDEX} to the address of "
            "PyTorch's nightly index for your hardware, or write it in build.txt."
        )
    for nightly in reversed(nightlies[-3:]):
        with suppress(UsageError):
            return replace(with_tied(nightly, pins), build=pins.build)
    return replace(with_tied(nightlies[-1], pins), build=pins.build)  # raises with the reason


def moved_to(pin: Pin, target: str, build: Build = DEFAULT_BUILD) -> Pin:
    if re.fullmatch(r"[0-9a-fA-F]{40}", target):
        return pin.at(commit=target.lower())
    version = target.removeprefix(f"{pin.package}==")
    shape = r"v?\d+(\.\w+)*(\+[\w.]+)?|" if pin.version else r"\d+(\.\w+)+"
    if not pin.checkout and (re.fullmatch(shape, version) or not pin.remote):
        return _at_release(pin, version, releases(pin, build))
    commit = git.remote_head(pin.remote, target or "HEAD")
    if not commit:
        raise UsageError(
            f"{pin.remote} has no branch or tag {target!r}. Give one, a release or a whole commit."
        )
    return pin.at(commit=commit)


def _at_release(pin: Pin, version: str, available: list[Version]) -> Pin:
    try:
        wanted = Version(version) if version else available[-1]
    except (InvalidVersion, IndexError):
        wanted = None
    if wanted is None or not (wanted.is_prerelease or Version(wanted.public) in available):
        raise unknown(f"{pin.package} release", version, map(str, available))
    if not version and pin.version and wanted <= Version(pin.version):
        return pin
    if wanted in available:
        wanted = available[available.index(wanted)]  # 2.13 is spelt 2.13.0
    return pin if str(wanted) == pin.version else pin.at(version=str(wanted))


def with_tied(pin: Pin, pins: PinSet) -> Move:
    """The pin, with those of torch's family that cannot stay where they are beside it."""
    tied = [other for other in pins.packages() if _is_of_torch(other) and other.name != pin.name]
    if pin.label == pins[pin.name].label or not _is_of_torch(pin):
        return Move((pin,))
    if pin.from_source:
        return Move((pin, *(_pinned_by(pin, tied) if pin.name == "torch" else ())))
    tied = [other for other in tied if other.version and not other.wheel]
    return Move((pin, *(_released_with(pin, tied, pins.build) if tied else ())))


def _pinned_by(torch: Pin, tied: list[Pin]) -> list[Pin]:
    named = {pin.torch_pins_it_in: pin for pin in tied if pin.torch_pins_it_in}
    texts = git.files_at(torch, named) if named else {}
    return [parse_pin(named[path].at(), text, f"torch's {path}") for path, text in texts.items()]


def _released_with(pin: Pin, tied: list[Pin], build: Build) -> list[Pin]:
    # One with a marker is torch's own dependency: asking for it would get any version.
    others = [other for other in tied if not other.marker]
    nightly = Version(pin.version).is_devrelease
    wanted = [f"{pin.package}=={pin.version}"]
    wanted += [_any_nightly(other, build) if nightly else other.package for other in others]
    try:
        staying = [f"{other.package}=={other.version}" for other in tied]
        found = Lock((), Installer(replace(build, flavour="")).resolve(wanted, staying)).versions()
    except CommandFailed as error:
        raise UsageError(
            f"nothing fits {wanted[0]}. Choose another release.\n{error.output}"
        ) from None
    versions = ((other, Version(found.get(other.package, other.version)).public) for other in tied)
    return [
        other.at(version=new) for other, new in versions if new != Version(other.version).public
    ]


def _any_nightly(pin: Pin, build: Build) -> str:
    """A release may accept any newer torch, but it is not built for it, nor in its index."""
    listed = releases(pin, build, previews=True)
    released = [f",!={version}" for version in listed if not version.is_devrelease]
    has_nightlies = len(released) < len(listed)
    return f"{pin.package}>=0.dev0{''.join(released)}" if has_nightlies else pin.package


def between(good: Pin, bad: Pin, build: Build = DEFAULT_BUILD) -> list[Pin]:
    """From ``good`` to ``bad``, both included."""
    if good.version and bad.version:
        first, last = Version(good.version), Version(bad.version)
        low, high = sorted([first, last])
        known = releases(good, build, previews=low.is_devrelease or high.is_devrelease)
        inner = sorted((version for version in known if low < version < high), reverse=first > last)
        return [good, *(good.at(version=str(version)) for version in inner), bad]
    if not (good.commit and bad.commit):
        raise UsageError("give two releases or two commits, not one of each.")
    clone = cache_directory("histories", digest(bad.remote))
    with locked(f"history-{clone.name}", "another fetch of that history"):
        git.git("init", "--quiet", "--bare", clone)
        git.git("config", "remote.origin.url", bad.remote, cwd=clone)
        git.git("fetch", "--quiet", "--filter=tree:0", "origin", bad.commit, cwd=clone)
        history = git.git("rev-list", "--first-parent", bad.commit, cwd=clone).split()
    if good.commit not in history:
        raise UsageError(
            f"{good.label} is no first-parent ancestor of {bad.label}. Swap or change the ends."
        )
    return [bad.at(commit=commit) for commit in reversed(history[: history.index(good.commit) + 1])]
