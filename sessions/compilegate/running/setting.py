"""Getting ready for a run: its env, its checkout, and what single models need besides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from compilegate_runner.protocol import Model, Record, Status, checkout_models

from ..catalog.options import Options
from ..catalog.project import Project
from ..catalog.suites import Entry, Suite
from ..envs import environments, extras, git
from ..envs.environments import Environment
from ..envs.installer import Installer
from ..envs.locks import Lock, Needs, lock_for
from ..envs.pins import PinSet, load_pins
from ..support.console import notice, one_line
from ..support.errors import UsageError, unknown
from ..support.files import digest


@dataclass(frozen=True)
class Setting:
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


def needs_of(project: Project, suite: Suite, overlay: str = "") -> Needs:
    """A config's own requirements make another lock, named after them."""
    added = suite.requirements[len(project.suite(suite.name).requirements) :]
    name = f"{suite.name}-{digest(added)[:8]}" if added else suite.name
    return Needs(name, pins_for(project, suite, overlay), suite.requirements, suite.project)


def refresh_locks(
    project: Project, names: Sequence[str], overlay: str = "", *, upgrade: bool = False
) -> dict[str, Lock]:
    """Lock the named suites, or all in use, with their configs' and models' extras."""
    in_use = {config.suite for config in project.configs.values()}
    chosen = names or (project.suites if project.has_builtin_configs else sorted(in_use))
    locks = {}
    for suite in map(project.suite, chosen):
        added = {each.requirements for each in project.configs.values() if each.suite == suite.name}
        for requirements in sorted({(), *added}):
            needs = needs_of(
                project, replace(suite, requirements=suite.requirements + requirements), overlay
            )
            installer = Installer(needs.pins.build)
            base = locks[needs.name] = lock_for(needs, installer, strict=False, upgrade=upgrade)
            for name, entry in suite.entries.items():
                if entry.requirements:
                    extra = extras.extra_needs(name, entry.requirements, needs, base)
                    locks[extra.name] = lock_for(extra, installer, strict=False, upgrade=upgrade)
    return locks


@contextmanager
def prepare(project: Project, suite: Suite, options: Options) -> Iterator[Setting]:
    needs = needs_of(project, suite, options.pins)
    default = load_pins(project.pin_table, project.pin_layers, suite.pins, required=False)
    if options.python:
        env = environments.existing(options.python, default)
        for name, difference in env.differences.items():
            notice(f"--python has {name} {difference}, but it is pinned at {default[name].label}")
        moved = _moved(needs.pins, default, checkouts_only=True)
        yield Setting(env, needs, _pin_set_name({**moved, **env.differences}), options.is_strict)
        return
    with environments.pinned(needs, strict=options.is_strict) as env:
        name = _pin_set_name(_moved(needs.pins, default, checkouts_only=False))
        yield Setting(env, needs, name, options.is_strict)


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


@dataclass(frozen=True)
class Roster:
    """The models that can run, and a finished record for each that cannot."""

    models: tuple[Model, ...]
    absent: tuple[Record, ...]
    checkout: str


def roster(entries: Sequence[Entry], suite: Suite, setting: Setting, options: Options) -> Roster:
    needs_checkout = any(each.model.source == "checkout" for each in entries)
    checkout, why_not = _checkout(setting, options) if needs_checkout else (None, "")
    folders = checkout_models(checkout) if checkout else {}
    models, absent = [], []
    for entry in entries:
        model = entry.model
        if model.source == "checkout" and model.target not in folders:
            if checkout or not entry.listed:
                where = f"suite {suite.name}" + ("" if checkout else f" ({why_not})")
                raise unknown(
                    "model",
                    model.name,
                    [*suite.entries, *folders] if not entry.listed else folders,
                    where,
                )
            absent.append(Record(model.name, Status.NOT_RUN, why_not, origin=model.origin))
            continue
        try:
            models.append(_with_extras(entry, folders, setting))
        except UsageError as error:
            cause = f"its requirements do not install: {one_line(str(error))[:600]}"
            absent.append(Record(model.name, Status.INFRA_ERROR, cause, origin=model.origin))
    return Roster(tuple(models), tuple(absent), str(checkout or ""))


def _checkout(setting: Setting, options: Options) -> tuple[Path | None, str]:
    if options.no_checkout:
        return None, "--no-checkout leaves TorchBench's own models out"
    try:
        return git.checkout(setting.needs.pins["torchbench"]), ""
    except git.Unreachable as error:
        if setting.strict:
            raise UsageError(
                f"{error}\nPass --no-checkout to choose a partial run of the other models."
            ) from None
        notice(f"{error}; the models that only TorchBench has are not run")
        return None, "TorchBench's repository cannot be reached"


def _with_extras(entry: Entry, folders: Mapping[str, Path], setting: Setting) -> Model:
    """A row's requirements are locked. A model without a row brings its own, resolved afresh."""
    model = entry.model
    requirements = entry.requirements if entry.listed else extras.declared_in(folders[model.target])
    if not requirements or not setting.env.key:
        return model
    folder = extras.install_extras(
        model.name,
        requirements,
        setting.needs,
        setting.env,
        strict=setting.strict,
        committed=entry.listed,
    )
    return replace(model, extra_packages=str(folder))
