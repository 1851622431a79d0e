"""Configs: what a conventional name implies, and what a row's keys override."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..support.errors import UsageError, unknown
from ..support.tables import Row
from .suites import DTYPES, MODES, anchor

KINDS = ("accuracy", "dashboard", "explicit")
_NAME = re.compile(
    r"(?P<dynamic>dynamic_)?(?:(?P<device>cpu|xpu)_)?"
    r"(?P<backend>dynamo_eager|aot_eager|aot_inductor|max_autotune_inductor|inductor)"
    r"(?P<amp>_amp)?(?P<freezing>_freezing)?(?:_(?P<isa>avx2|avx512))?_(?P<suite>[\w-]+?)"
    r"(?P<perf>_perf(?:_(?P<hardware>\w+))?)?"
)
_KEYS = (
    *("kind", "suite", "backend", "device", "shards", "modes", "dtype", "dynamic", "freezing"),
    *("compile_mode", "isa", "label", "flags", "env", "exclude", "requirements", "pin_sets"),
    *("baselines", "workflows", "runner", "runs", "description"),
)
_RUN_KEYS = ("tool", "flags", "env", "output", "suite", "shard", "gate", "needs", "models")
TOOLS = ("bench", "cachebench", "tests", "distributed")
GATES = ("speedup", "memory", "cost")


@dataclass(frozen=True)
class Run:
    """One invocation of a tool, with the flags spelled as upstream spells them."""

    output: str
    flags: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    suite: str = ""
    tool: str = "bench"
    variant: str = ""
    shard: int | None = None
    gate: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    name: str
    kind: str
    suite: str
    backend: str
    device: str
    shards: int = 1
    modes: tuple[str, ...] = ()
    dtype: str = ""
    dynamic: bool = False
    freezing: bool = False
    compile_mode: str = ""
    isa: str = ""
    label: str = ""
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    pin_sets: tuple[str, ...] = ()
    baselines: Path | None = None
    workflows: tuple[str, ...] = ()
    runner: str = ""
    runs: tuple[Run, ...] = ()
    description: str = ""

    def compile_flags(self) -> list[str]:
        """What ``compile_mode`` and ``dynamic`` add to a run."""
        mode = ["--inductor-compile-mode", self.compile_mode] * bool(self.compile_mode)
        return mode + ["--dynamic-shapes", "--dynamic-batch-only"] * self.dynamic

    def session(self, shard: int) -> str:
        return f"{self.name}-{shard}"


def parse_config(
    name: str, table: object, where: str, root: Path, suites: Collection[str]
) -> Config:
    if not re.fullmatch(r"[A-Za-z0-9]\w*(?:[.-][A-Za-z_]\w*)*", name, re.ASCII):
        raise UsageError(
            f"{where}: a config's name holds letters, digits and _, and does not end in -<number>."
        )
    row = Row(table, where, _KEYS)
    if "runs" not in row:  # a config that lists its runs spells everything out
        row = row.over(Row(_implied(name), where, _KEYS))
    for key in ("suite", "backend"):
        if key not in row:
            raise UsageError(
                f"{where}: set `{key}`, or use a name like [dynamic_][cpu_]<backend>_<suite> "
                "with the backend dynamo_eager, aot_eager, aot_inductor or inductor."
            )
    suite = row.choice("suite", suites)
    runs = tuple(_parse_run(each, suite, suites) for each in row.rows("runs", _RUN_KEYS))
    _check_runs(row, runs)
    if (row.integer("shards") or 1) > 256:
        raise UsageError(f"{where}: shards must be 256 or fewer.")
    return Config(
        name,
        kind="explicit" if runs else row.choice("kind", KINDS[:2], "accuracy"),
        suite=suite,
        backend=anchor(row.text("backend"), root),
        device=row.text("device", "cuda").lower(),
        shards=row.integer("shards") or 1,
        modes=row.choices("modes", MODES),
        dtype=row.choice("dtype", DTYPES),
        dynamic=row.flag("dynamic"),
        freezing=row.flag("freezing"),
        compile_mode=row.text("compile_mode"),
        isa=row.choice("isa", ("avx2", "avx512")),
        label=row.text("label"),
        flags=row.texts("flags"),
        env=row.variables("env"),
        exclude=row.texts("exclude"),
        requirements=row.texts("requirements"),
        pin_sets=tuple(dict.fromkeys(row.texts("pin_sets"))),
        baselines=root / row.text("baselines") if "baselines" in row else None,
        workflows=row.texts("workflows") if "workflows" in row else ("pull",),
        runner=row.text("runner"),
        runs=runs,
        description=row.text("description"),
    )


def _check_runs(row: Row, runs: tuple[Run, ...]) -> None:
    for key in ("kind", "modes", "dtype", "dynamic", "freezing", "compile_mode"):
        if runs and key in row:
            raise UsageError(
                f"{row.where}: `{key}` does not go with `runs`. Put it in their flags."
            )
    for stem, uses in Counter(Path(run.output).stem.lower() for run in runs).items():
        if uses > 1:
            raise UsageError(f"{row.where}: {uses} runs write {stem}. Give each its own `output`.")
    for run in runs:
        if (run.shard or 1) > (row.integer("shards") or 1):
            raise UsageError(f"{row.where}: {run.output} has no shard {run.shard}. Raise `shards`.")


def _implied(name: str) -> dict[str, Any]:
    found = _NAME.fullmatch(name.lower())
    if found is None:
        return {}
    autotuned = found["backend"] == "max_autotune_inductor"
    hardware = found["hardware"] or ""
    label = {"h100": "cuda_h100", "b200": "cuda_b200"}.get(hardware, hardware)
    on_hardware = label.partition("_")[0]
    keys = {
        "kind": "dashboard" if found["perf"] else None,
        "suite": found["suite"],
        "backend": "inductor" if autotuned else found["backend"].removeprefix("dynamo_"),
        "compile_mode": "max-autotune" if autotuned else None,
        "device": found["device"] or (on_hardware if on_hardware in ("cpu", "xpu") else None),
        "dynamic": bool(found["dynamic"]),
        "dtype": "amp" if found["amp"] else None,
        "freezing": bool(found["freezing"]),
        "isa": found["isa"],
        "label": label,
    }
    return {key: value for key, value in keys.items() if value}


def _parse_run(row: Row, suite: str, suites: Collection[str]) -> Run:
    output = row.text("output")
    if not output or Path(output).name != output:
        raise UsageError(f"{row.where}: `output` must be a file name, such as results.csv.")
    return Run(
        output,
        tuple(row.text("flags").split())
        if isinstance(row.raw("flags"), str)
        else row.texts("flags"),
        row.variables("env"),
        row.choice("suite", suites, suite),
        row.choice("tool", TOOLS, "bench"),
        shard=row.integer("shard"),
        gate=row.choices("gate", GATES),
        needs=row.texts("needs"),
        models=row.texts("models"),
    )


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
