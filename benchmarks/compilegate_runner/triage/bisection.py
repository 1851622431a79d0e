"""Asking torch's compiler bisector which part of Inductor makes a model fail."""

from __future__ import annotations

from ..compiling import Compiler
from ..judging.judge import Judge
from ..judging.trial import Trial
from ..records import Status
from ..tasks import accuracy


def locate(trial: Trial, compiler: Compiler) -> str:
    try:
        from torch._inductor.compiler_bisector import CompilerBisector
    except ImportError:
        return ""
    judge = Judge(trial)
    found = CompilerBisector.do_bisect(
        lambda: accuracy.check(trial, judge, compiler(trial)).status is Status.PASS
    )
    parts = vars(found) if found else {}
    return ", ".join(f"{name}: {value}" for name, value in parts.items() if value is not None)
