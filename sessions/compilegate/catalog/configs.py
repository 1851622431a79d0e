"""Configs: what a conventional name implies, and what a row's keys override."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..options.derived import KEYS, anchor, from_keys
from ..options.table import Mode, Options
from ..support.errors import UsageError, unknown
from ..support.probes import probe_names
from ..support.tables import Positive, Table, field_types, keyed, read_row, typed, variables
from ..upstream import cachebench
from ..upstream.spellings import keys_implied_by
from .flags import parse_flags

Gate = Literal["speedup", "memory", "cost"]
_MOST_SHARDS = 256


@dataclass(frozen=True)
class RunRow:
    """The keys of one of a config's ``runs``. Its ``flags`` are a list, or one text."""

    output: str = ""
    tool: Literal["bench", "cachebench", "tests", "pytest", "distributed"] = "bench"
    flags: Any = ""
    env: Table = field(default_factory=dict)
    suite: str = ""
    shard: Positive | None = None
    gate: tuple[Gate, ...] = ()
    needs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConfigRow:
    """The keys of a config, other than those that the options table declares."""

    suite: str
    kind: Literal["accuracy", "dashboard"] = "accuracy"
    shards: Positive = 1
    modes: tuple[Mode, ...] = ()
    label: str = ""
    flags: tuple[str, ...] = ()
    env: Table = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    pin_sets: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ("pull",)
    runner: str = ""
    runs: tuple[RunRow, ...] = ()
    description: str = ""
    pytest: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """One invocation of a tool. ``flags`` are for people to read, or else for pytest."""

    output: str
    suite: str
    options: Options
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    tool: str = "bench"
    variant: str = ""
    shard: int | None = None
    gate: tuple[Gate, ...] = ()
    needs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return Path(self.output).stem


@dataclass(frozen=True)
class Config:
    """``options`` come from its name and keys, and ``added`` from its ``flags``."""

    name: str
    row: ConfigRow
    options: Options
    added: Options
    runs: tuple[Run, ...] = ()

    @property
    def kind(self) -> str:
        return "explicit" if self.runs else self.row.kind

    @property
    def shards(self) -> int:
        return self.row.shards

    def session(self, shard: int) -> str:
        return f"{self.name}-{shard}"


def parse_config(
    name: str, table: object, where: str, root: Path, suites: Collection[str]
) -> Config:
    if not re.fullmatch(r"[A-Za-z0-9]\w*(?:[.-][A-Za-z_]\w*)*", name, re.ASCII):
        raise UsageError(
            f"{where}: a config's name holds letters, digits and _, and does not end in -<number>."
        )
    keys = keyed(table, where, {*field_types(ConfigRow), *KEYS})
    if "pytest" in keys:
        keys = _with_pytest_run(keys, where)
    if "runs" not in keys:  # a config that lists its runs spells everything out
        keys = {**keys_implied_by(name), **keys}
    for key in ("suite", "backend"):
        if key not in keys:
            raise UsageError(
                f"{where}: set `{key}`, or use a name like [dynamic_][cpu_]<backend>_<suite> "
                "with the backend dynamo_eager, aot_eager, aot_inductor or inductor."
            )
    row = read_row(ConfigRow, {key: keys[key] for key in keys if key not in KEYS}, where)
    row = replace(row, suite=_suite(row.suite, suites, where), env=variables(row.env))
    row = replace(row, pin_sets=tuple(dict.fromkeys(row.pin_sets)))
    if row.shards > _MOST_SHARDS:
        raise UsageError(f"{where}: shards must be {_MOST_SHARDS} or fewer.")
    options = Options(device="cuda") | from_keys(keys, where)
    options |= Options(backend=anchor(options.backend, root), device=options.device.lower())
    probe_names(options.probes, where)
    if options.baselines:
        options |= Options(baselines=str(root / options.baselines))
    runs = tuple(
        _parse_run(run, row, f"{where}, runs {number}", suites)
        for number, run in enumerate(row.runs, start=1)
    )
    _check_runs(keys, runs, row.shards, where)
    return Config(name, row, options, _parsed(row.flags, where), runs)


def _with_pytest_run(keys: Table, where: str) -> dict[str, Any]:
    """The ``pytest`` key is short for one run of that tool, whose flags are the config's."""
    texts = field_types(ConfigRow)["flags"]
    if "runs" in keys:
        raise UsageError(f"{where}: `pytest` does not go with `runs`. Give it a config of its own.")
    run = {
        "tool": "pytest",
        "output": "pytest.csv",
        "models": keys["pytest"],
        "flags": keys.get("flags", []),
    }
    added = typed(keys.get("requirements", []), texts, "requirements", where)
    usual = {"suite": "custom", "backend": "inductor", "device": "cpu"}
    return {**usual, **keys, "flags": [], "requirements": ["pytest", *added], "runs": [run]}


def _suite(name: str, suites: Collection[str], where: str) -> str:
    for suite in suites:
        if suite.casefold() == name.casefold():
            return suite
    raise unknown("suite", name, suites, where)


def _parsed(flags: Sequence[str], where: str) -> Options:
    try:
        return parse_flags(flags)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _parse_run(run: RunRow, config: ConfigRow, where: str, suites: Collection[str]) -> Run:
    if not run.output or Path(run.output).name != run.output:
        raise UsageError(f"{where}: `output` must be a file name, such as results.csv.")
    words = run.flags.split() if isinstance(run.flags, str) else run.flags
    flags = typed(words, field_types(ConfigRow)["flags"], "flags", where)
    options = Options()
    if run.tool == "bench":
        options, flags = _parsed(flags, where), (*config.flags, *flags)
    elif run.tool == "cachebench":
        options = cachebench.parse_flags(flags, run.models)
    return Run(
        run.output,
        _suite(run.suite or config.suite, suites, where),
        options,
        flags,
        {**config.env, **variables(run.env)},
        run.tool,
        shard=run.shard,
        gate=run.gate,
        needs=run.needs,
        models=run.models,
    )


def _check_runs(keys: Table, runs: Sequence[Run], shards: int, where: str) -> None:
    for key in ("kind", "modes", "dtype", "dynamic", "freezing", "compile_mode"):
        if runs and key in keys:
            raise UsageError(f"{where}: `{key}` does not go with `runs`. Put it in their flags.")
    for stem, uses in Counter(run.name.lower() for run in runs).items():
        if uses > 1:
            raise UsageError(f"{where}: {uses} runs write {stem}. Give each its own `output`.")
    for run in runs:
        if (run.shard or 1) > shards:
            raise UsageError(f"{where}: {run.output} has no shard {run.shard}. Raise `shards`.")


def find_session(name: str, configs: Mapping[str, Config]) -> list[tuple[Config, int]]:
    """The shards that a name stands for: one for ``<config>-<shard>``, all for ``<config>``."""
    if name in configs:
        return [(configs[name], shard) for shard in range(1, configs[name].shards + 1)]
    sessions = {
        config.session(shard): (config, shard)
        for config in configs.values()
        for shard in range(1, config.shards + 1)
    }
    if name not in sessions:
        raise unknown("session", name, [*sessions, *configs])
    return [sessions[name]]
