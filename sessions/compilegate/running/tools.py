"""Carrying out one run with its tool, and gating what it recorded."""

from __future__ import annotations

from types import MappingProxyType

from compilegate_runner.records import Status

from ..catalog.plan import PlannedRun
from ..store.results import Results, write_results
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, UsageError
from .cachebench import run_cachebench
from .distributed import run_distributed
from .execution import Execution
from .gating import gate_run
from .measure import measure
from .own_tests import run_own_tests
from .recorder import Recorder
from .targets import measure_against_targets
from .unit_tests import run_tests

_TOOLS = MappingProxyType(
    {
        "bench": measure,
        "cachebench": run_cachebench,
        "tests": run_tests,
        "pytest": run_own_tests,
        "distributed": run_distributed,
    }
)


def carry_out(run: Execution) -> Results:
    planned = run.planned.run
    tool = measure_against_targets if planned.gate else _TOOLS[planned.tool]
    try:
        recorder = tool(run)
    except CompilegateError as error:
        if planned.tool == "bench" and not planned.variant:
            raise
        recorder = _could_not_run(run, error)
    results = gate_run(run.project, recorder.results)
    write_results(run.csv, results)
    return results


def _could_not_run(run: Execution, error: CompilegateError) -> Recorder:
    """One variant or tool that cannot run here fails by name, and the others go on."""
    planned = run.planned
    recorder = run.recorder(planned.models or planned.run.models or [planned.name])
    cause = one_line(str(error))
    recorder.add(*(each.failing(Status.INFRA_ERROR, cause) for each in recorder.results.models))
    return recorder


def heed_batch_sizes(planned: PlannedRun) -> None:
    for problem in planned.selection.unmatched if planned.selection else ():
        if planned.options.is_strict:
            raise UsageError(f"{problem} Correct that row, or pass --no-strict.")
        notice(f"{problem} That batch size is not used.")
