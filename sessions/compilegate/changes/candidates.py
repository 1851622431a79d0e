"""The values that a pin could take, and the pins that must move with it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from ..envs import git
from ..envs.installer import Installer
from ..envs.locks import Lock
from ..envs.pins import Pin, parse_pin
from ..support.cache import cache_directory, locked
from ..support.commands import CommandFailed
from ..support.errors import UsageError, unknown
from ..support.files import digest


def releases(pin: Pin) -> list[Version]:
    """Oldest first, as the user's own index lists them."""
    try:
        listed = Installer().releases(pin.package)
    except CommandFailed as error:
        raise UsageError(
            f"cannot list the releases of {pin.package}. Check your index.\n{error.output}"
        ) from None
    return sorted({Version(Version(each).public) for each in listed})


def moved_to(pin: Pin, target: str) -> Pin:
    """``target`` is a version, a commit, a branch or a tag. Empty means the newest there is."""
    if re.fullmatch(r"[0-9a-fA-F]{40}", target):
        return pin.at(commit=target.lower())
    if pin.version or (not pin.checkout and re.fullmatch(r"\d+(\.\w+)+", target)):
        available = releases(pin)
        try:
            wanted = Version(target.removeprefix(f"{pin.package}==")) if target else available[-1]
        except (InvalidVersion, IndexError):
            wanted = None
        if wanted is None or not (wanted.is_prerelease or Version(wanted.public) in available):
            raise unknown(f"{pin.package} release", target, map(str, available))
        if not target and pin.version and wanted <= Version(pin.version):
            return pin
        return pin if str(wanted) == pin.version else pin.at(version=str(wanted))
    commit = git.remote_head(pin.remote, target or "HEAD")
    if not commit:
        raise UsageError(
            f"{pin.remote} has no branch or tag {target!r}. Give one, or a whole commit."
        )
    return parse_pin(pin.at(), pin.at(commit=commit).text(), pin.remote)


def with_tied(pin: Pin, others: Mapping[str, Pin]) -> list[Pin]:
    """A release of torch, or of a package built against it, with the releases that go with it."""
    family = [each for each in others.values() if each.name == "torch" or each.follows_torch]
    tied = [each for each in family if each.name != pin.name and each.version]
    if not (pin.version and tied and any(each.name == pin.name for each in family)):
        return [pin]
    # One with a marker is torch's own dependency: asking for it would get any version.
    wanted = [f"{pin.package}=={pin.version}", *(each.package for each in tied if not each.marker)]
    try:
        found = Lock((), tuple(Installer().resolve(wanted, ()))).versions()
    except CommandFailed as error:
        raise UsageError(
            f"nothing fits {wanted[0]}. Choose another release.\n{error.output}"
        ) from None
    versions = {each.name: Version(found.get(each.package, each.version)).public for each in tied}
    return [
        pin,
        *(
            each.at(version=versions[each.name])
            for each in tied
            if versions[each.name] != each.version
        ),
    ]


def between(good: Pin, bad: Pin) -> list[Pin]:
    """From ``good`` to ``bad``, both included."""
    if good.version and bad.version:
        first, last = Version(good.version), Version(bad.version)
        low, high = sorted([first, last])
        inner = sorted((each for each in releases(good) if low < each < high), reverse=first > last)
        return [good, *(good.at(version=str(each)) for each in inner), bad]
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
    return [bad.at(commit=each) for each in reversed(history[: history.index(good.commit) + 1])]
