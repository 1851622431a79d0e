"""The packaged tables, with a repository's ``[tool.compilegate]`` laid over them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..support.errors import UsageError, unknown
from ..support.files import shown
from ..support.tables import Row, read_toml
from .configs import Config, parse_config
from .durations import read_durations
from .suites import Suite, parse_suite

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries `pins/` and `benchmarks/` inside the package; a checkout has them at its root.
DATA = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parents[1]
_KEYS = ("version", "configs", "suites", "pins", "baselines", "builtin_configs", "runners")


@dataclass(frozen=True)
class Project:
    root: Path
    configs: Mapping[str, Config]
    suites: Mapping[str, Suite]
    pin_table: Mapping[str, Any]
    baselines: Path
    runners: Mapping[str, str]
    has_builtin_configs: bool

    @property
    def pin_layers(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([DATA / "pins", self.root / "pins"]))

    @property
    def baseline_layers(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([DATA / "benchmarks" / "baselines", self.baselines]))

    @property
    def results(self) -> Path:
        return self.root / ".compilegate" / "results"

    def suite(self, name: str) -> Suite:
        known = {**{each.report_name: each for each in self.suites.values()}, **self.suites}
        if name not in known:
            raise unknown("suite", name, self.suites)
        return known[name]


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if any((folder / name).exists() for name in ("noxfile.py", "pyproject.toml", ".git")):
            return folder
    return start


def load_project(root: Path | None = None) -> Project:
    root = (root or find_root(Path.cwd())).resolve()
    own = own_table(root / "pyproject.toml")
    own.check_version(1)
    baselines = root / own.text("baselines", "baselines")
    suites = _suites(own, root, baselines)
    builtin = Row(read_toml(PACKAGE / "configs.toml"), "configs.toml", _KEYS)
    builtin.check_version(1)
    has_builtin = own.flag("builtin_configs", not own.mapping("configs"))
    tables = {
        name: (row, "configs.toml")
        for name, row in builtin.mapping("configs").items()
        if has_builtin
    }
    tables.update({name: (row, own.where) for name, row in own.mapping("configs").items()})
    configs = {
        name: parse_config(name, row, f"{where}, config {name}", root, suites)
        for name, (row, where) in tables.items()
    }
    pins = Row(read_toml(DATA / "pins" / "pins.toml"), "pins.toml", ("version", "pins"))
    pins.check_version(1)
    return Project(
        root,
        MappingProxyType(configs),
        MappingProxyType(suites),
        MappingProxyType({**pins.mapping("pins"), **own.mapping("pins")}),
        baselines,
        MappingProxyType({**builtin.variables("runners"), **own.variables("runners")}),
        has_builtin,
    )


def own_table(pyproject: Path) -> Row:
    table: Any = read_toml(pyproject) if pyproject.exists() else {}
    for wanted in ("tool", "compilegate"):
        if not isinstance(table, Mapping):
            raise UsageError(f"{shown(pyproject)}: `tool` must be a table.")
        table = next((each for key, each in table.items() if key.strip().lower() == wanted), {})
    return Row(table, f"{shown(pyproject)} [tool.compilegate]", _KEYS)


def _suites(own: Row, root: Path, baselines: Path) -> dict[str, Suite]:
    durations = {
        **read_durations(DATA / "benchmarks" / "baselines"),
        **read_durations(baselines),
    }
    suites = {
        path.stem: parse_suite(path.stem, read_toml(path), path.name, root, durations)
        for path in sorted((DATA / "benchmarks" / "suites").glob("*.toml"))
    }
    for name, table in own.mapping("suites").items():
        if not name.replace("-", "_").isidentifier():
            raise UsageError(
                f"{own.where}: a suite's name holds letters, digits, _ and -: {name!r}."
            )
        suite = parse_suite(name, table, f"{own.where}, suite {name}", root, durations)
        suites[name] = _extended(suites[name], suite) if name in suites else suite
    return suites


def _extended(builtin: Suite, own: Suite) -> Suite:
    return replace(
        builtin,
        pins=tuple(dict.fromkeys(builtin.pins + own.pins)),
        requirements=builtin.requirements + own.requirements,
        project=own.project,
        entries=MappingProxyType({**builtin.entries, **own.entries}),
    )
