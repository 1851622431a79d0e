"""The folders of pins that a config runs under, which it may name by a range of versions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..envs.candidates import newest_patches
from ..support.errors import UsageError
from .configs import Config
from .project import Project


def torch_versions(text: str) -> SpecifierSet | None:
    """``torch>=2.12``, ``torch==2.13.0`` or ``2.13``. Anything else is a folder's name."""
    found = re.fullmatch(r"(?:torch)?\s*([<>=!~].*)|(\d+(?:\.\d+)+)", text.strip(), re.IGNORECASE)
    if found is None:
        return None
    wanted = re.sub(r"^==\s*(\d+\.\d+)$", r"==\1.*", found[1] or f"=={found[2]}")
    try:
        return SpecifierSet(wanted)
    except InvalidSpecifier:
        raise UsageError(f"{text!r} names no versions. Write torch>=2.12, or the like.") from None


def wanted_versions(project: Project, config: Config) -> Iterator[tuple[str, SpecifierSet]]:
    for text in config.row.pin_sets:
        if not (project.root / text).is_dir() and (versions := torch_versions(text)):
            yield text, versions


def folder_of(project: Project, version: Version) -> Path:
    return project.root / "pins" / f"torch-{version}"


def folders_for(project: Project, versions: SpecifierSet) -> list[Path]:
    """Those that exist. `compilegate lock` makes one for each release that matches."""
    folders = {}
    for folder in (project.root / "pins").glob("torch-*/"):
        with suppress(InvalidVersion):
            folders[Version(folder.name.removeprefix("torch-"))] = folder
    return [folders[version] for version in newest_patches(folders, versions)]


def pin_sets(project: Project, config: Config) -> tuple[str, ...]:
    """Each folder, from the project's root."""
    versioned, folders = dict(wanted_versions(project, config)), []
    for text in config.row.pin_sets:
        found = (
            folders_for(project, versioned[text]) if text in versioned else [project.root / text]
        )
        if not found:
            raise UsageError(
                f"{config.name} runs under {text}, but pins/ has no folder for that. "
                "Run `compilegate lock`, and commit the result."
            )
        folders += found
    return tuple(dict.fromkeys(project.relative(str(folder)) for folder in folders))
