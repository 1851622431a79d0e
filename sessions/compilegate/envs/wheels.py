"""Wheels built from pinned commits, once for each commit and torch."""

from __future__ import annotations

import email
import sysconfig
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..support import commands
from ..support.cache import cache_directory, locked, scratch_folder
from ..support.console import notice
from ..support.errors import ToolError, UsageError
from ..support.files import digest, file_stamp
from ..support.tables import variables
from . import git
from .installer import Installer, build_requirements, create_virtualenv
from .pins import Build, Pin, PinSet, Recipe


def release_requirement(pin: Pin, build: Build) -> str:
    """PyTorch publishes each build of its own packages under a local version."""
    local = build.flavour and (pin.name == "torch" or (pin.follows_torch and not pin.marker))
    suffix = f"+{build.flavour}" if local and "+" not in pin.version else ""
    which = f" @ {pin.wheel.as_uri()}" if pin.wheel else f"=={pin.version}{suffix}"
    return pin.package + which + (f" ; {pin.marker}" if pin.marker else "")


def wheel_for(pin: Pin, pins: PinSet, installer: Installer) -> Path:
    recipe, torch = pin.build or Recipe(), pins["torch"]
    against = (torch.version or torch.commit, pins.build, torch.wheel and file_stamp(torch.wheel))
    platform = (sysconfig.get_platform(), sysconfig.get_config_var("SOABI"))
    key = digest(pin.commit, pin.subdirectory, recipe, recipe.needs_torch and against, platform)
    folder = cache_directory("wheels") / f"{pin.name}-{key}"
    with locked(f"wheel-{folder.name}", f"another session to build {pin.name}"):
        if not folder.exists():
            with scratch_folder() as scratch:
                _build(pin, recipe, pins, installer, Path(scratch)).rename(folder)
    return next(folder.glob("*.whl"))


def _build(pin: Pin, recipe: Recipe, pins: PinSet, installer: Installer, scratch: Path) -> Path:
    git.fetch(pin, scratch / "tree", submodules=True)
    source = _prepared(scratch / "tree", pin, recipe)
    log = cache_directory("logs") / f"{pin.name}-{pin.commit}.log"
    notice(f"building {pin.package} from {pin.label}; the wheel is kept, and the log is {log}")
    needs = [*build_requirements(source), *recipe.requirements]
    if pin.name != "torch" and recipe.needs_torch:
        torch = pins["torch"]
        built = torch.from_source and wheel_for(torch, pins, installer).as_uri()
        needs.append(built or release_requirement(torch, pins.build))
        needs += [release_requirement(p, pins.build) for p in pins.packages() if p.every_suite]
    python = create_virtualenv(scratch / "env")
    try:
        installer.install(python, needs, deps=True)
        installer.build_wheel(python, source, scratch / "dist", variables(recipe.env), log)
    except commands.CommandFailed as error:
        raise ToolError(
            f"cannot build {pin.package} at {pin.commit}. Pin another commit or a release in "
            f"{pin.file}, or give its row a `build` table.\n{error.output}"
        ) from None
    name = next((scratch / "dist").glob("*.whl")).name.partition("-")[0]
    if canonicalize_name(name) != pin.package:
        raise UsageError(f"{pin.remote} builds {name}, not {pin.package}. Correct {pin.file}.")
    return scratch / "dist"


def _prepared(tree: Path, pin: Pin, recipe: Recipe) -> Path:
    """Make the recipe's edits, and give the folder to build."""
    for edit in recipe.edits:
        path = (tree / edit.file).resolve()
        if not path.is_relative_to(tree.resolve()):
            raise UsageError(f"pin {pin.name}: {edit.file} is outside its repository. Correct it.")
        if path.is_file():
            path.write_bytes(path.read_bytes().replace(edit.old.encode(), edit.new.encode()))
    usual = tree / pin.subdirectory
    folders = (usual / folder for folder in recipe.folders)
    return next((folder for folder in folders if (folder / "setup.py").exists()), usual)


def dependencies(wheel: Path, pins: PinSet) -> list[str]:
    """What a built wheel needs besides the pins, which it must take as they are."""
    with zipfile.ZipFile(wheel) as archive:
        name = next(file for file in archive.namelist() if file.endswith(".dist-info/METADATA"))
        declared = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    pinned = {pin.package for pin in pins.packages()}
    return [
        str(requirement)
        for requirement in map(Requirement, declared)
        if canonicalize_name(requirement.name) not in pinned
        and "extra" not in str(requirement.marker).split()
    ]
