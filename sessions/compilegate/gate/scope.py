"""The coordinates by which baselines and quarantine apply to a run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from compilegate_runner.protocol import Settings

ANY = "*"


class Scope(NamedTuple):
    device: str = ANY
    backend: str = ANY
    mode: str = ANY
    dtype: str = ANY
    options: str = ANY

    @classmethod
    def of(cls, settings: Settings, env: Mapping[str, str]) -> Scope:
        options = {
            "dynamic": settings.dynamic == "batch",
            "all_dynamic": settings.dynamic == "all",
            "freezing": settings.freezing and not settings.training,
            "max_autotune": settings.compile_mode.startswith("max-autotune")
            or env.get("TORCHINDUCTOR_MAX_AUTOTUNE") == "1",
            "cpp_wrapper": env.get("TORCHINDUCTOR_CPP_WRAPPER") == "1",
            "batch_invariant": settings.batch_invariant,
            "pretrained": settings.pretrained,
        }
        place, _, name = settings.backend.rpartition(":")
        backend = f"{Path(place).name}:{name}" if place else name
        chosen = "+".join(name for name, on in options.items() if on) or "plain"
        return cls(settings.device, backend.lower(), settings.mode, settings.dtype, chosen)

    @property
    def specificity(self) -> int:
        return len(self) - self.count(ANY)

    def covers(self, other: Scope) -> bool:
        return all(mine in (ANY, theirs) for mine, theirs in zip(self, other, strict=True))

    def widened_to(self, other: Scope) -> Scope:
        return Scope(*(a if a == b else ANY for a, b in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return "/".join(self)


def cause_signature(cause: str) -> str:
    """A cause without what varies between runs and machines: paths, addresses and figures."""
    cause = re.sub(r": (RMS error|error at \[).*", "", cause)
    cause = re.sub(r"(?<![\w.])/[\w./+-]+/", "", cause)
    if cause.startswith(("killed by", "exited with")):
        return cause
    return re.sub(r"0x[0-9a-f]+|(?<![\w.\[])\d+(\.\d+)?(e[+-]?\d+)?", "N", cause).strip()[:200]
