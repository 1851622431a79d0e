"""Packages that one model needs on top of its suite's env, kept apart so that it fails alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ..support.cache import cache_directory, locked, scratch_folder
from ..support.errors import UsageError
from ..support.files import digest, read_text
from .environments import Environment
from .installer import Installer
from .lock_files import Lock, checked_requirement, package_name
from .locks import Needs, installable, lock_for


def declared_in(model_folder: Path) -> tuple[str, ...]:
    """A TorchBench model's requirements. Options and paths in that file are not followed."""
    path = model_folder / "requirements.txt"
    lines, requirements = read_text(path).split("\n") if path.exists() else [], []
    for line in lines:
        with suppress(InvalidRequirement):
            requirements.append(str(Requirement(re.sub(r"(^|\s)#.*", "", line).strip())))
    return tuple(requirements)


def extra_needs(model: str, requirements: Sequence[str], needs: Needs, base: Lock) -> Needs:
    """What the suite's lock holds stays as it is, whichever version the model asks for."""
    held = {*map(package_name, base.packages), *(pin.package for pin in needs.pins.packages())}
    wanted = tuple(text for text in requirements if package_name(text) not in held)
    return replace(needs, name=f"{needs.name}+{model}", requirements=wanted, base=base)


def _require_held_versions(requirements: Sequence[str], env: Environment) -> None:
    for text in requirements:
        wanted = Requirement(checked_requirement(text, "a model's requirements"))
        held = env.versions.get(package_name(text))
        applies = wanted.marker is None or wanted.marker.evaluate()
        if held and applies and not wanted.specifier.contains(held, prereleases=True):
            raise UsageError(
                f"it needs {text}, but the suite has {held}. Move that to the suite's requirements."
            )


def install_extras(
    model: str,
    requirements: Sequence[str],
    needs: Needs,
    env: Environment,
    *,
    strict: bool,
    committed: bool,
) -> Path:
    """A folder to append to ``sys.path``. A lock that is not ``committed`` is kept in the cache."""
    installer = Installer(needs.pins.build)
    if committed:  # a row of ours or the user's; TorchBench's own files are often out of date
        _require_held_versions(requirements, env)
    extra = extra_needs(model, requirements, needs, lock_for(needs, installer, strict=strict))
    if not committed:
        extra = replace(extra, pins=replace(extra.pins, layers=(cache_directory("extras"),)))
    lock = lock_for(extra, installer, strict=strict and committed)
    folder = cache_directory("extras", env.key) / digest(lock.fingerprint())
    with locked(f"extras-{folder.name}", f"another session to install what {model} needs"):
        if not folder.exists():
            with scratch_folder() as scratch:
                target = Path(scratch, "packages")
                target.mkdir()
                installer.install(env.python, installable(lock, extra), target=target)
                target.rename(folder)
    return folder
