"""From a project's pins to the locks and the env that a suite runs in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..catalog.configs import Config
from ..catalog.pin_sets import folder_of, folders_for, wanted_versions
from ..catalog.project import Project
from ..catalog.suites import Suite
from ..envs import candidates, environments, extras
from ..envs.environments import Environment
from ..envs.installer import Installer
from ..envs.lock_files import Lock
from ..envs.locks import Needs, lock_for
from ..envs.pins import PinSet, load_pins, pin_table
from ..options.table import Options
from ..support.console import notice
from ..support.errors import UsageError
from ..support.files import digest, shown, write_text


@dataclass(frozen=True)
class Workspace:
    """``pin_set`` names the baselines that apply: ``default``, or what differs from it."""

    env: Environment
    needs: Needs
    pin_set: str
    strict: bool


def pins_for(project: Project, suite: Suite, overlay: str = "") -> PinSet:
    layers = project.pin_layers
    if overlay:
        if not Path(overlay).is_dir():
            raise UsageError(
                f"--pins {overlay} is not a folder. Name one that holds <pin>.txt files."
            )
        layers = tuple(dict.fromkeys([*layers, Path(overlay).resolve()]))
    return load_pins(project.pin_table, layers, suite.pins)


def needs_of(
    project: Project, suite: Suite, overlay: str = "", added: tuple[str, ...] = ()
) -> Needs:
    """The requirements that a config has ``added`` make another lock, named after them."""
    name = f"{suite.name}-{digest(added)[:8]}" if added else suite.name
    return Needs(name, pins_for(project, suite, overlay), suite.requirements + added, suite.project)


def all_pins(project: Project) -> PinSet:
    """Every pin that has a file, whichever suite it is for."""
    table = pin_table(project.pin_table, project.pin_layers)
    return load_pins(project.pin_table, project.pin_layers, table, required=False)


def make_pin_sets(project: Project, config: Config, *, all_releases: bool = False) -> None:
    """Write a folder for each version that the config's ``pin_sets`` name and that has none.

    Only with ``all_releases`` is the index asked about versions for which some folder exists.
    """
    for text, wanted in wanted_versions(project, config):
        if folders_for(project, wanted) and not all_releases:
            continue
        pins = all_pins(project)
        versions = candidates.newest_patches(candidates.releases(pins["torch"], pins.build), wanted)
        if not versions:
            raise UsageError(f"{config.name}: your index has no release for {text}. Correct it.")
        used = {name: pins[name] for name in project.suite(config.row.suite).pins}
        for version in versions:
            folder = folder_of(project, version)
            missing = {name: pin for name, pin in used.items() if not (folder / pin.file).exists()}
            move = candidates.move(replace(pins, pins=used), "torch", str(version))
            moved = {pin.name: pin for pin in move.pins}
            # The others of torch's family are written too, so that a bump leaves this set alone.
            for name in (name for name in missing if name in moved or used[name].follows_torch):
                notice(f"writing {shown(folder / used[name].file)}")
                write_text(folder / used[name].file, moved.get(name, used[name]).text())


def refresh_locks(
    project: Project,
    names: Sequence[str],
    overlay: str = "",
    *,
    upgrade: bool = False,
) -> dict[str, Lock]:
    """Lock the named suites, or all in use, with their configs' and models' extras."""
    in_use = {config.row.suite for config in project.configs.values()}
    chosen = names or (project.suites if project.has_builtin_configs else sorted(in_use))
    locks = {}
    for suite in map(project.suite, chosen):
        rows = (config.row for config in project.configs.values())
        added = {row.requirements for row in rows if row.suite == suite.name}
        for requirements in sorted({(), *added}):
            needs = needs_of(project, suite, overlay, requirements)
            installer = Installer(needs.pins.build)
            base = locks[needs.name] = lock_for(needs, installer, strict=False, upgrade=upgrade)
            for name, entry in suite.entries.items():
                if entry.requirements:
                    extra = extras.extra_needs(name, entry.requirements, needs, base)
                    locks[extra.name] = lock_for(extra, installer, strict=False, upgrade=upgrade)
    return locks


@contextmanager
def prepare(
    project: Project, suite: Suite, options: Options, added: tuple[str, ...] = ()
) -> Iterator[Workspace]:
    needs = needs_of(project, suite, options.pins, added)
    if options.python:
        default = load_pins(project.pin_table, project.pin_layers, suite.pins, required=False)
        env = environments.existing(options.python, default)
        for name, found in env.differences.items():
            asked = needs.pins.pins.get(name, default[name])
            if found != asked.label:
                notice(f"--python has {name} {found}, but it is pinned at {asked.label}")
        moved = _moved(needs.pins, default, checkouts_only=True)
        yield Workspace(env, needs, _pin_set_name({**moved, **env.differences}), options.is_strict)
        return
    with environments.pinned(needs, strict=options.is_strict) as env:
        yield Workspace(env, needs, pin_set_of(project, suite, options.pins), options.is_strict)


def pin_set_of(project: Project, suite: Suite, overlay: str) -> str:
    default = load_pins(project.pin_table, project.pin_layers, suite.pins, required=False)
    return _pin_set_name(_moved(pins_for(project, suite, overlay), default, checkouts_only=False))


def _moved(pins: PinSet, default: PinSet, *, checkouts_only: bool) -> dict[str, str]:
    return {
        name: pin.label
        for name, pin in pins.pins.items()
        if (name not in default.pins or pin.label != default[name].label)
        and (pin.checkout or not checkouts_only)
    }


def _pin_set_name(differences: Mapping[str, str]) -> str:
    named = {"torch": differences["torch"]} if "torch" in differences else differences
    return "+".join(f"{name}-{label}" for name, label in sorted(named.items())) or "default"
