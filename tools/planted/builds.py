"""Run one model with its kernels built together, and again with Inductor's own builds."""

from __future__ import annotations

import os
from pathlib import Path

from compilegate_runner.compiling import Compiler
from compilegate_runner.failures import failing_as
from compilegate_runner.judging.signal import first_eager_run
from compilegate_runner.judging.trial import Trial
from compilegate_runner.kernels.keeping import NOTES, STORE, joint_builds_used, keep_kernels
from compilegate_runner.records import Record, Status

from .task import is_same


def run(trial: Trial, compiler: Compiler) -> Record:
    first_eager_run(trial)  # which settles how the model is run
    with failing_as(Status.FAIL_TO_RUN):
        together = trial.observe(compiled := compiler(trial))
        record, was_joint = compiled.described(), joint_builds_used()
        scratch = str(Path(os.environ[NOTES]).parent)
        keep_kernels(os.environ[STORE], scratch, "cpu", together=False)
        apart = trial.observe(compiler(trial))
    if not was_joint:
        return record.failing(Status.NOT_APPLICABLE, "no kernels were built together")
    if is_same(together, apart):
        return record
    return record.failing(Status.FAIL_ACCURACY, "the two builds give other bits")
