"""A run that belongs to no config, as ``compilegate bench`` makes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..catalog.configs import Run
from ..catalog.flags import replayable, spell
from ..catalog.options import layered
from ..catalog.plan import plan_bench
from ..catalog.project import Project
from ..catalog.selection import partition
from ..gate.results import Place, Results
from ..support.errors import UsageError
from ..support.files import digest, locked
from . import machine
from .bench import run_bench
from .folders import require_baselines, results_folder
from .recorder import discard
from .setting import prepare


def run_alone(project: Project, suite_name: str, given: Mapping[str, Any]) -> dict[Path, Results]:
    """``compilegate bench``: one run, outside any config."""
    require_baselines(given)
    suite, options = project.suite(suite_name), layered(given)
    timed = "_performance" if options.task == "performance" else ""
    output = Path(options.output or f"{options.mode}_{suite.report_name}{timed}.csv")
    if output.suffix.lower() == ".json" or output.is_dir():
        raise UsageError(
            f"--output {output} must name a CSV file. The JSON record is written beside it."
        )
    if options.output_directory:
        csv = Path(options.output_directory, output)
    else:
        csv = output if options.output else results_folder(project, given) / "bench" / output
    run = Run(output.name, (), suite=suite.name)
    planned = plan_bench(suite, run, {"device": "cpu", **given})
    with locked(f"out-{digest(csv.resolve())}", f"another run that writes {csv}"):
        discard(csv)
        if not machine.may_have(options.device):
            raise UsageError(f"this machine has no {options.device} device. Pass --device cpu.")
        with prepare(project, suite, options) as setting:
            flags = {
                "device": "cuda"
                if "device" not in given and machine.has("cuda", setting.env)
                else "cpu",
                **given,
            }
            planned = plan_bench(suite, run, flags)
            kept = replayable(flags)
            shard, shards = partition(options)
            place = Place(
                "",
                shard,
                shards,
                (planned.name,),
                options.pins,
                ("compilegate", "bench", suite.name, *spell(kept)),
            )
            return {csv: run_bench(project, planned, setting, csv, place)}
