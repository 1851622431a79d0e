"""From a config to the runs that one of its shards makes."""

from __future__ import annotations

from dataclasses import replace

from .configs import Config, Run
from .dashboard import NIGHTLY_TAG, dashboard_runs

_ACCURACY = ("--ci", "--accuracy", "--timing", "--explain", "--print-compilation-time")


def runs_of(
    config: Config, shard: int, report_name: str, dashboard_tag: str | None = None
) -> tuple[list[Run], list[str]]:
    """The runs, and notices about what was left out."""
    if config.kind == "dashboard":
        tag = NIGHTLY_TAG if dashboard_tag is None else dashboard_tag
        return dashboard_runs(config, report_name, tag)
    if config.kind == "explicit":
        # `nox -s ci` may ask for fewer shards than the table has, and must still cover every run.
        runs = [run for run in config.runs if ((run.shard or shard) - shard) % config.shards == 0]
        return [_listed_run(config, run) for run in runs], []
    return [_accuracy_run(config, mode, report_name) for mode in _modes(config)], []


def _listed_run(config: Config, run: Run) -> Run:
    flags = (*config.flags, *run.flags) if run.tool == "bench" else run.flags
    return replace(run, flags=flags, env={**config.env, **run.env})


def _modes(config: Config) -> tuple[str, ...]:
    inference_only = (
        config.device == "cpu"
        or config.backend in ("aot_inductor", "export")
        or config.compile_mode == "max-autotune"
        or config.freezing
    )
    return config.modes or (("inference",) if inference_only else ("inference", "training"))


def _accuracy_run(config: Config, mode: str, report_name: str) -> Run:
    on_accelerator = "amp" if mode == "training" else "bfloat16"
    dtype = config.dtype or ("float32" if config.device == "cpu" else on_accelerator)
    backend = {
        "inductor": ["--inductor"],
        "aot_inductor": ["--export-aot-inductor"],
        "export": ["--export"],
    }.get(config.backend, ["--backend", config.backend])
    flags = [*_ACCURACY, *backend, *config.compile_flags()]
    flags += ["--device", config.device, f"--{mode}", f"--{dtype}"]
    flags += ["--freezing"] * (config.freezing and mode == "inference")
    return Run(f"{mode}_{report_name}.csv", (*flags, *config.flags), config.env, config.suite)
