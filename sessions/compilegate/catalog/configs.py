"""Configs: what a conventional name implies, and what a row's keys override."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from compilegate_runner.protocol import RECORDED

from ..options.derived import KEYS, anchor, from_keys
from ..options.flags import parse_flags
from ..options.table import MODES, Mode, Options
from ..support.errors import UsageError, unknown
from ..support.probes import chosen_probes
from ..support.recordings import watch_of
from ..support.tables import (
    Positive,
    Table,
    described,
    field_types,
    keyed,
    read_row,
    typed,
    variables,
)
from ..upstream.spellings import cachebench_options, keys_implied_by

Gate = Literal["speedup", "memory", "cost"]
_MOST_SHARDS = 256


@dataclass(frozen=True)
class RunRow:
    output: str = described("", "The name of its results file, such as `inference.csv`.")
    tool: Literal["bench", "cachebench", "tests", "pytest", "distributed"] = described(
        "bench", "What carries it out."
    )
    flags: Any = described("", "The tool's flags, as a list or as one text.")
    env: Table = described({}, "Environment variables for this run.")
    suite: str = described("", "Its suite, if that is not the config's.")
    shard: Positive | None = described(None, "The one shard in which it runs, over all its models.")
    gate: tuple[Gate, ...] = described((), "The performance targets that it must meet.")
    needs: tuple[str, ...] = described(
        (), "For `tests`: modules that must import, or `cuda:2` for two devices."
    )
    models: tuple[str, ...] = described((), "The models of `cachebench`, or the files of `tests`.")


@dataclass(frozen=True)
class ConfigRow:
    """The keys of a config, other than those that the options table declares."""

    suite: str = described(MISSING, "The suite to run. It is required unless the name gives it.")
    kind: Literal["accuracy", "dashboard"] = described(
        "accuracy", "A dashboard also times its models, under the settings that its tag selects."
    )
    shards: Positive = described(1, "The number of sessions that share its models.")
    modes: tuple[Mode, ...] = described(
        (),
        "By default both, but inference alone on the CPU and with freezing, max-autotune or "
        "AOTInductor.",
    )
    label: str = described("", "The hardware's name in a dashboard's file names.")
    flags: tuple[str, ...] = described((), "Flags for each `bench` run, or for `pytest`.")
    env: Table = described({}, "Environment variables for each run.")
    exclude: tuple[str, ...] = described((), "Models to leave out.")
    requirements: tuple[str, ...] = described((), "Packages to add to the suite's environment.")
    pin_sets: tuple[str, ...] = described(
        (), "Folders of pins, or versions such as `torch>=2.12`, to run under in turn."
    )
    workflows: tuple[str, ...] = described(("pull",), "The CI workflows that run it.")
    runner: str = described("", "The label of its CI runner. By default, its device's.")
    timeout_minutes: Positive | None = described(
        None, "How long CI gives each shard: by default 240 minutes, and a dashboard 720."
    )
    runs: tuple[RunRow, ...] = described(
        (), "Its runs, spelt out in place of `kind`, `modes`, `dtype` and the like."
    )
    description: str = described("", "The text that `nox -l` shows.")
    pytest: tuple[str, ...] = described(
        (), "Your test files or folders, to run in place of models."
    )
    watch: tuple[str, ...] | None = described(
        None, "With `pytest`: the packages whose calls are recorded, and then checked."
    )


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
    """``options`` come from its name and keys, and ``added`` from its ``flags``.

    What ``bench`` runs is a config too, which has no name and one run.
    """

    name: str
    row: ConfigRow
    options: Options
    added: Options
    runs: tuple[Run, ...] = ()

    @property
    def kind(self) -> str:
        if not self.name:
            return "bench"
        return "explicit" if self.runs else self.row.kind

    @property
    def shards(self) -> int:
        return self.row.shards

    @property
    def listed_models(self) -> set[str]:
        return {name for run in self.runs for name in run.options.only}

    def session(self, shard: int) -> str:
        return f"{self.name}-{shard}" if self.name else self.row.suite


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
    elif "watch" in keys:
        raise UsageError(f'{where}: `watch` needs tests to watch. Add `pytest = ["tests"]`.')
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
    chosen_probes(options.probes, where)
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
    if "watch" not in keys:
        return {**usual, **keys, "flags": [], "requirements": ["pytest", *added], "runs": [run]}
    if keys.get("suite", RECORDED) != RECORDED:
        raise UsageError(f"{where}: `watch` runs the suite {RECORDED}. Put its keys there.")
    watch_of(typed(keys["watch"], texts, "watch", where))
    checks = [
        {"output": f"{mode}_{RECORDED}.csv", "flags": [f"--{mode}", "--disable-cudagraphs"]}
        for mode in typed(keys.get("modes", MODES), field_types(ConfigRow)["modes"], "modes", where)
    ]
    own = {key: value for key, value in keys.items() if key != "modes"}
    return {**usual, **own, "suite": RECORDED, "flags": [], "runs": [run, *checks]}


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
        options = cachebench_options(flags, run.models)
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
