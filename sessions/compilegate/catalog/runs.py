"""From a config to the runs that one of its shards makes."""

from __future__ import annotations

from dataclasses import replace

from ..options.derived import spell
from ..options.table import MODES, Dtype, Mode, Options
from ..support.errors import UsageError
from ..upstream.dashboard import NIGHTLY_TAG, dashboard_runs
from ..upstream.spellings import ACCURACY, compile_options
from .configs import Config, Run

# The keys that become a run's options in a place of their own, as upstream orders its flags.
_PLACED = ("backend", "device", "dtype", "dynamic_batch_only", "freezing", "compile_mode")


def runs_of(
    config: Config, shard: int, report_name: str, tag: str | None
) -> tuple[list[Run], list[str]]:
    """The runs, and notices about what was left out."""
    if config.kind == "dashboard":
        return _dashboard_runs(config, report_name, NIGHTLY_TAG if tag is None else tag)
    if config.kind == "explicit":
        # `nox -s ci` may ask for fewer shards than the table has, and must still cover every run.
        runs = [run for run in config.runs if ((run.shard or shard) - shard) % config.shards == 0]
        return [_listed_run(config, run) for run in runs], []
    return [_accuracy_run(config, mode, report_name) for mode in _modes(config)], []


def _listed_run(config: Config, run: Run) -> Run:
    if run.tool == "cachebench":  # upstream's script has no choice of backend
        return replace(run, options=config.options.without("backend") | run.options)
    own = run.options.add_to(config.added) if run.tool == "bench" else run.options
    return replace(run, options=config.options | own)


def _modes(config: Config) -> tuple[Mode, ...]:
    options = config.options
    inference_only = (
        options.device == "cpu"
        or options.backend in ("aot_inductor", "export")
        or options.compile_mode == "max-autotune"
        or options.freezing
    )
    return config.row.modes or (MODES[:1] if inference_only else MODES)


def _accuracy_run(config: Config, mode: Mode, report_name: str) -> Run:
    own = config.options
    on_accelerator: Dtype = "amp" if mode == "training" else "bfloat16"
    dtype = own.dtype if own.chose("dtype") or own.device == "cpu" else on_accelerator
    options = ACCURACY | Options(backend=own.backend) | compile_options(own)
    options |= Options(device=own.device, mode=mode, dtype=dtype)
    options |= Options(freezing=own.freezing and mode == "inference")
    return _generated(config, f"{mode}_{report_name}.csv", options, list(spell(options)))


def _dashboard_runs(config: Config, report_name: str, tag: str) -> tuple[list[Run], list[str]]:
    label = config.row.label or config.options.device
    runs, notices = dashboard_runs(tag, config.options, config.row.modes, report_name, label)
    if not runs:
        raise UsageError(
            f"DASHBOARD_TAG {tag!r} selects nothing for {config.name}. "
            "Turn on training or inference, and a variant that applies, such as default."
        )
    return [
        replace(
            _generated(config, run.output, run.options, run.flags()),
            env={**config.row.env, **run.variant.env},
            variant=run.variant.name,
        )
        for run in runs
    ], notices


def _generated(config: Config, output: str, options: Options, flags: list[str]) -> Run:
    options |= config.options.without(*_PLACED) | config.added
    if not (config.options | config.added).chose("dtype"):
        options |= Options(keep_dtypes=True)
    return Run(output, config.row.suite, options, (*flags, *config.row.flags), config.row.env)
