"""Passing accuracy results, kept under a fingerprint of everything that a worker can see."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from compilegate_runner.protocol import BOOT, Model
from compilegate_runner.records import Record, Status
from compilegate_runner.references import is_reference

from ..options.derived import reuse_key
from ..options.table import BACKENDS
from ..support.cache import cache_directory
from ..support.errors import UsageError
from ..support.files import digest, file_stamp, folder_digest, read_json, write_json
from . import machine
from .execution import Execution
from .variables import is_from_the_hub


@dataclass(frozen=True)
class PassCache:
    """Where something that the fingerprint cannot see may matter, nothing is found or kept."""

    run: Execution
    hardware: Mapping[str, Any]
    checkout: str

    def find(self, model: Model) -> Record | None:
        path = self._path(model) if self._wanted else None
        if path is None or not path.exists():
            return None
        with suppress(UsageError, KeyError, TypeError, ValueError):  # damaged: just run it again
            return replace(Record.from_json(read_json(path)), reused=True, log="")
        return None

    def note(self, model: Model, record: Record) -> None:
        """A failure disproves an earlier pass, also in a run that reuses nothing itself."""
        if record.status is not Status.PASS and (path := self._path(model)):
            path.unlink(missing_ok=True)
        elif self._wanted and (path := self._path(model)):
            write_json(path, asdict(record))

    @property
    def _wanted(self) -> bool:
        options = self.run.options
        return not options.is_strict if options.cache is None else options.cache

    def _path(self, model: Model) -> Path | None:
        options, workspace = self.run.options, self.run.workspace
        # A hub name or a folder can change under us, and so can the user's own code.
        code = [model.loss, model.script, model.target if model.origin == "user" else ""]
        unseen = [
            options.task != "accuracy" or options.warm_start_latency,
            options.backend not in BACKENDS or options.pretrained,
            any(map(is_reference, self.run.settings.inductor_config.values())),
            not workspace.env.key or workspace.needs.project,
            options.device != "cpu" and not self.hardware["gpus"],
            any(name and not name.startswith("compilegate_runner.") for name in code),
            is_from_the_hub(model) or Path(model.target).is_absolute(),
        ]
        if any(unseen):
            return None
        row = asdict(replace(model, seconds=0.0, gigabytes=0.0, inductor_seconds=0.0))
        return cache_directory("results") / f"{digest(self._fingerprint, row)}.json"

    @cached_property
    def _fingerprint(self) -> str:
        env, variables = self.run.workspace.env, self.run.environ
        folders = filter(None, [str(env.python.parents[1]), self.checkout])
        return digest(
            (env.key, [list(_stamps(Path(folder))) for folder in folders]),
            folder_digest(BOOT.parent),
            (reuse_key(self.run.options), variables),
            (machine.compiler_digest(variables), self.hardware),
        )


def _stamps(folder: Path) -> Iterator[tuple[str, str]]:
    """An installed file may have been edited, and there are too many to read."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", ".git"))
        for name in sorted(names):
            if name.endswith((".py", ".so", ".h", ".cpp", ".jinja")):
                yield f"{parent}/{name}", file_stamp(Path(parent, name))
