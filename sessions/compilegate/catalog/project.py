"""The packaged tables, with a repository's ``[tool.compilegate]`` laid over them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..options.table import Options
from ..support.errors import UsageError, unknown
from ..support.files import shown
from ..support.tables import Positive, Table, described, read_row, read_toml, variables
from ..upstream.spellings import keys_implied_by
from .configs import Config, ConfigRow, parse_config
from .durations import read_durations
from .suites import Suite, parse_suite

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries `pins/` and `benchmarks/` inside the package; a checkout has them at its root.
DATA = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parents[1]


@dataclass(frozen=True)
class ProjectRow:
    """The keys of ``[tool.compilegate]``."""

    version: Positive = described(1, "The version of this table's format.")
    configs: Table = described({}, "Your configs, by name.")
    suites: Table = described({}, "Your suites, by name. A built-in name extends that suite.")
    pins: Table = described({}, "Rows for the pin table, by name.")
    runners: Table = described({}, "The label of the CI runner for each device.")
    baselines: str = described("baselines", "The folder of your baselines.")
    builtin_configs: bool | None = described(
        None, "Whether the built-in configs are sessions too. By default, only if you have none."
    )
    require_baseline: bool = described(False, "Fail each model that has no baseline row.")
    pass_env: tuple[str, ...] = described((), "Further variables that models may see.")


@dataclass(frozen=True)
class Project:
    root: Path
    configs: Mapping[str, Config]
    suites: Mapping[str, Suite]
    pin_table: Mapping[str, Any]
    baselines: Path
    runners: Mapping[str, str]
    own_runners: Collection[str]
    has_builtin_configs: bool
    defaults: Options

    @property
    def pin_layers(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([DATA / "pins", self.root / "pins"]))

    def baseline_layers(self, overlay: str | Path = "") -> tuple[Path, ...]:
        own = [self.baselines, *([Path(overlay).resolve()] if overlay else [])]
        return tuple(dict.fromkeys([DATA / "benchmarks" / "baselines", *own]))

    def relative(self, path: str) -> str:
        """A path from the root, where it lies below it, so that it holds in any working folder."""
        full = Path(os.path.abspath(path))
        return path and str(full.relative_to(self.root) if full.is_relative_to(self.root) else full)

    @property
    def results(self) -> Path:
        return self.root / ".compilegate" / "results"

    def suite(self, name: str) -> Suite:
        known = {**{suite.report_name: suite for suite in self.suites.values()}, **self.suites}
        if name not in known:
            raise unknown("suite", name, self.suites)
        return known[name]

    @property
    def suite_names(self) -> set[str]:
        return {name for suite in self.suites.values() for name in (suite.name, suite.report_name)}

    def configs_in(self, workflows: Collection[str]) -> list[Config]:
        configs = self.configs.values()
        known = {name for config in configs for name in config.row.workflows}
        for name in workflows:
            if name not in known:
                raise unknown("workflow", name, known)
        return [config for config in configs if set(config.row.workflows) & set(workflows)]

    def bench(self, suite: str) -> Config:
        return Config("", ConfigRow(self.suite(suite).name), Options(device="cpu"), Options())

    def runnable(self, name: str) -> list[tuple[Config, int]]:
        """What a suite, a config or a session stands for."""
        if name in self.suite_names:
            return [(self.bench(name), 1)]
        if not self.config(re.sub(r"-\d+$", "", name)):
            raise unknown("suite or session", name, [*self.suite_names, *self.configs])
        return self.sessions(name)

    def sessions(self, name: str) -> list[tuple[Config, int]]:
        """The shards that a name stands for: one for ``<config>-<shard>``, all for ``<config>``."""
        stem, _, number = name.rpartition("-")
        if number.isdecimal() and (config := self.config(stem)):
            if 1 <= int(number) <= config.shards:
                return [(config, int(number))]
        elif config := self.config(name):
            return [(config, shard) for shard in range(1, config.shards + 1)]
        shards = (
            listed.session(n + 1) for listed in self.configs.values() for n in range(listed.shards)
        )
        raise unknown("session", name, [*shards, *self.configs])

    def config(self, name: str) -> Config | None:
        """A row of the table, or else what a conventional name implies, sharded as its like are."""
        if name in self.configs:
            return self.configs[name]
        if keys_implied_by(name).get("suite") not in {suite.lower() for suite in self.suites}:
            return None
        config = parse_config(name, {}, f"config {name}", self.root, self.suites)
        kind = (config.row.suite, config.kind)
        like = (
            listed.shards
            for listed in self.configs.values()
            if (listed.row.suite, listed.kind) == kind
        )
        keys: dict[str, Any] = {"shards": next(like, 1)}
        if config.options.dynamic_batch_only and config.kind == "accuracy":  # as upstream has it
            keys["translation_validation"] = True
        return parse_config(name, keys, f"config {name}", self.root, self.suites)


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if any((folder / name).exists() for name in ("noxfile.py", "pyproject.toml", ".git")):
            return folder
    return start


def load_project(root: Path | None = None) -> Project:
    root = (root or find_root(Path.cwd())).resolve()
    own, where = own_table(root / "pyproject.toml")
    baselines = root / own.baselines
    suites = _suites(own, where, root, baselines)
    builtin = read_row(ProjectRow, read_toml(PACKAGE / "configs.toml"), "configs.toml")
    has_builtin = not own.configs if own.builtin_configs is None else own.builtin_configs
    tables = {name: (row, "configs.toml") for name, row in builtin.configs.items() if has_builtin}
    tables.update({name: (row, where) for name, row in own.configs.items()})
    configs = {
        name: parse_config(name, row, f"{file}, config {name}", root, suites)
        for name, (row, file) in tables.items()
    }
    pins = read_row(ProjectRow, read_toml(DATA / "pins" / "pins.toml"), "pins.toml")
    defaults = Options(require_baseline=own.require_baseline, pass_env=own.pass_env)
    return Project(
        root,
        MappingProxyType(configs),
        MappingProxyType(suites),
        MappingProxyType({**pins.pins, **own.pins}),
        baselines,
        MappingProxyType(variables({**builtin.runners, **own.runners})),
        frozenset(own.runners),
        has_builtin,
        defaults.differing_from(Options()),
    )


def project_of(recorded_root: str) -> Project:
    """The project for stored results: the one around here, or else the one that made them."""
    here, recorded = find_root(Path.cwd()).resolve(), Path(recorded_root)
    is_project = (
        own_table(here / "pyproject.toml")[0] != ProjectRow() or (here / "noxfile.py").exists()
    )
    if recorded_root and recorded.is_dir() and (here.is_relative_to(recorded) or not is_project):
        return load_project(recorded)
    return load_project(here)


def own_table(pyproject: Path) -> tuple[ProjectRow, str]:
    """The table, and how messages name it."""
    table: Any = read_toml(pyproject) if pyproject.exists() else {}
    for wanted in ("tool", "compilegate"):
        if not isinstance(table, Mapping):
            raise UsageError(f"{shown(pyproject)}: `tool` must be a table.")
        table = next((value for key, value in table.items() if key.strip().lower() == wanted), {})
    where = f"{shown(pyproject)} [tool.compilegate]"
    return read_row(ProjectRow, table, where), where


def _suites(own: ProjectRow, where: str, root: Path, baselines: Path) -> dict[str, Suite]:
    durations = {
        **read_durations(DATA / "benchmarks" / "baselines"),
        **read_durations(baselines),
    }
    suites = {
        path.stem: parse_suite(path.stem, read_toml(path), path.name, root, durations)
        for path in sorted((DATA / "benchmarks" / "suites").glob("*.toml"))
    }
    for name, suite in suites.items():
        if suite.entries:
            suites[name] = replace(suite, probes=None, usual_probes=suite.probes or ())
    for name, table in own.suites.items():
        if not name.replace("-", "_").isidentifier():
            raise UsageError(f"{where}: a suite's name holds letters, digits, _ and -: {name!r}.")
        suite = parse_suite(name, table, f"{where}, suite {name}", root, durations)
        suites[name] = _extended(suites[name], suite) if name in suites else suite
    return suites


def _extended(builtin: Suite, own: Suite) -> Suite:
    return replace(
        builtin,
        pins=tuple(dict.fromkeys(builtin.pins + own.pins)),
        requirements=builtin.requirements + own.requirements,
        project=own.project,
        probes=own.probes,
        template=own.template,
        entries=MappingProxyType({**builtin.entries, **own.entries}),
    )
