"""What the pool tells a new process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from .sharing import SharedWork


@dataclass(frozen=True)
class Assignment:
    """What one worker is to do, and where. ``model`` indexes the job's; None is the preflight."""

    model: int | None
    result: str
    log: str
    cache: str
    device: int
    compile_threads: int
    compiles: bool = True  # a preflight may only look at the device
    together: bool = True  # a graph's kernels may be built in one go
    helps: bool = False  # with a model that has its own worker

    def use_own_cache(self) -> None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = self.cache
        os.environ["TRITON_CACHE_DIR"] = os.path.join(self.cache, "triton")

    @property
    def idle_cores(self) -> Path:
        """A file that the pool makes once half of the cores have no model to run."""
        return Path(self.result).with_name("idle cores")

    @property
    def shared(self) -> SharedWork:
        return SharedWork(Path(self.result).parent, Path(self.result).stem)
