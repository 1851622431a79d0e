"""A run that belongs to no config, as ``compilegate bench`` makes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..catalog.configs import Run
from ..catalog.plan import plan_bench
from ..catalog.project import Project
from ..catalog.selection import partition
from ..options.declaring import Role
from ..options.derived import spell
from ..options.table import Options
from ..store.results import Place, Results
from ..support.cache import locked
from ..support.errors import UsageError
from ..support.files import digest
from . import machine
from .execution import Execution
from .folders import results_folder
from .gating import require_baselines
from .recorder import discard
from .targets import gates_for
from .tools import carry_out, heed_batch_sizes
from .workspace import prepare


def bench(
    project: Project, suite_name: str, user: Options, *, study: bool = False
) -> tuple[Path, Results]:
    """The results of a ``study`` are marked, so that no report or baseline takes them in."""
    require_baselines(user)
    suite = project.suite(suite_name)
    csv = _csv(project, suite.report_name, user)
    run = Run(csv.name, suite.name, project.defaults | Options(device="cpu") | user)
    heed_batch_sizes(plan_bench(suite, run))
    with locked(f"out-{digest(csv.resolve())}", f"another run that writes {csv}"):
        discard(csv)
        if not machine.may_have(user.device):
            raise UsageError(f"this machine has no {user.device} device. Pass --device cpu.")
        with prepare(project, suite, user) as workspace:
            on_cuda = not user.chose("device") and machine.has("cuda", workspace.env)
            user = Options(device="cuda" if on_cuda else "cpu") | user
            planned = plan_bench(suite, replace(run, options=project.defaults | user))
            replay = ("compilegate", "bench", suite.name, *spell(user.having(Role.REPLAYED)))
            pins = project.relative(user.pins)
            place = Place("", *partition(user), (planned.name,), pins, replay, study=study)
            execution = Execution(project, planned, workspace, csv, place)
            planned = replace(planned, run=replace(planned.run, gate=gates_for(execution)))
            return csv, carry_out(replace(execution, planned=planned))


def _csv(project: Project, report_name: str, user: Options) -> Path:
    timed = "_performance" if user.task == "performance" else ""
    output = Path(user.output or f"{user.mode}_{report_name}{timed}.csv")
    if output.suffix.lower() == ".json" or output.is_dir():
        raise UsageError(
            f"--output {output} must name a CSV file. The JSON record is written beside it."
        )
    if user.output_directory:
        return Path(user.output_directory, output)
    return output if user.output else results_folder(project, user) / "bench" / output
