"""What triage found out about a failure. Imports only the standard library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

WITHOUT_PASSES = "without your own passes"  # among the settings that are tried
FINDINGS, SCRIPT, DATA, CODE = "findings.json", "reproduce.py", "inputs.pt", "generated_code.py"


@dataclass(frozen=True)
class Origin:
    """Where an op was called. ``backward`` is autograd's name for its derivative."""

    op: str
    module: str = ""
    place: str = ""
    code: str = ""
    backward: str = ""


@dataclass(frozen=True)
class Findings:
    """``stages`` and ``settings`` say, for each that was tried, whether the reproducer fails."""

    version: int = 1
    culprit: Origin | None = None
    in_backward: bool = False
    ops: tuple[Origin, ...] = ()
    recorded_ops: int = 0
    finished: bool = False
    reproduced: bool | None = None
    outcome: str = ""  # the script's last words, or why there is no script
    stages: Mapping[str, bool] = field(default_factory=dict)
    settings: Mapping[str, bool] = field(default_factory=dict)
    bisector: str = ""
    kernel: str = ""

    def where(self) -> str:
        if self.culprit is None:
            return ""
        at = self.culprit
        op = f"{at.backward}, the backward of {at.op}," if self.in_backward else at.op
        module = f" in {at.module}" if at.module else ""
        return f"{op}{module} at {at.place}: {at.code}"
