"""Ask torch's compiler bisector which part of Inductor makes a model fail."""

from __future__ import annotations

from ..compiling import Compiler
from ..judging.judge import Judge
from ..judging.trial import Trial
from ..records import Cause, Record, Status
from . import accuracy


def run(trial: Trial, compiler: Compiler) -> Record:
    try:
        from torch._inductor.compiler_bisector import CompilerBisector
    except ImportError:
        return Record(trial.model.name, Status.FAIL_TO_RUN, (Cause("this torch has no bisector"),))
    judge = Judge(trial)

    def passes() -> bool:
        record = accuracy.check(trial, judge, compiler(trial), trial.fresh_module())
        return record.status is Status.PASS

    found = CompilerBisector.do_bisect(passes)
    parts = vars(found).items() if found else ()
    located = ", ".join(f"{name}: {value}" for name, value in parts if value is not None)
    return Record(
        trial.model.name, Status.FAIL_ACCURACY, (Cause(located),), measurements={"located": located}
    )
