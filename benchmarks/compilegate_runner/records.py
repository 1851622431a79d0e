"""What the runner reports about a model. Imports only the standard library."""

from __future__ import annotations

import signal
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

COUNTERS = (
    "calls_captured",
    "unique_graphs",
    "fallbacks_to_eager",
    "graph_breaks",
    "unique_graph_breaks",
    "autograd_captures",
    "autograd_compiles",
    "cudagraph_skips",
)


class Status(StrEnum):
    """The words of the ``accuracy`` column: upstream's first, then ours."""

    PASS = "pass"
    PASS_DUE_TO_SKIP = "pass_due_to_skip"
    FAIL_ACCURACY = "fail_accuracy"
    FAIL_TO_RUN = "fail_to_run"
    OOM = "OOM"
    EAGER_1ST_RUN_FAIL = "eager_1st_run_fail"
    EAGER_1ST_RUN_OOM = "eager_1st_run_OOM"
    EAGER_2ND_RUN_FAIL = "eager_2nd_run_fail"
    EAGER_2ND_RUN_OOM = "eager_2nd_run_OOM"
    EAGER_TWO_RUNS_DIFFER = "eager_two_runs_differ"
    MODEL_FAIL_TO_LOAD = "model_fail_to_load"
    EAGER_FAIL_TO_RUN = "eager_fail_to_run"
    TIMEOUT = "timeout"
    NOT_BITWISE_EQUIVALENT = "not_bitwise_equivalent"
    FAIL_BATCH_INVARIANCE = "fail_batch_invariance"
    INFRA_ERROR = "infra_error"

    CRASHED = "crashed"
    NO_GRAPH = "no_graph"
    NO_SIGNAL = "no_signal"
    NOT_RUN = "not_run"
    UNFINISHED = "unfinished"
    FAIL_METADATA = "fail_metadata"
    FAIL_ALIASING = "fail_aliasing"
    LOST_ERROR = "lost_error"
    FELL_BACK = "fell_back"
    NOT_APPLICABLE = "not_applicable"  # only ever a probe's


NOT_MEASURED = (Status.NOT_RUN, Status.UNFINISHED, Status.INFRA_ERROR)


@dataclass(frozen=True)
class Cause:
    """One reason for a failure. ``text`` says it to people, and the other fields to the gate.

    docs/formats.md lists the kinds, and the fields that each one fills.
    """

    text: str
    kind: str = "other"
    step: int | None = None
    tensor: str = ""
    measure: str = ""
    error: float | None = None
    bound: float | None = None
    exception: str = ""
    place: str = ""
    tests: tuple[str, ...] = ()
    probe: str = ""
    variant: str = ""
    source: str = ""  # the user's own file and line, where an exception came through one
    role: str = ""  # the tensor's: output, loss, state or gradient
    holder: str = ""  # where it is kept: input, parameter, buffer, attribute, or else nothing
    path: str = ""  # its name there
    sample: str = ""  # a few values from both sides; only the assertion, which stores nothing, asks

    def __str__(self) -> str:
        where = ", ".join(filter(None, [self.probe and f"probe {self.probe}", self.variant]))
        return f"{where}: {self.text}" if where else self.text


@dataclass(frozen=True)
class Site:
    """A line of the model at which the graph breaks, or whose guard failed."""

    reason: str
    place: str
    code: str


@dataclass(frozen=True)
class Record:
    """What happened to one model, or in one probe of it.

    ``caveats`` say where the check fell short of what was asked for; ``notes`` only inform.
    """

    name: str
    status: Status
    causes: tuple[Cause, ...] = ()
    batch_size: int = 0
    origin: str = ""
    oracle: str = ""
    counters: Mapping[str, int] = field(default_factory=dict)
    breaks: tuple[Site, ...] = ()
    failed_guards: tuple[Site, ...] = ()
    effects: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    probes: tuple[Record, ...] = ()
    timings: Mapping[str, float] = field(default_factory=dict)
    measurements: Mapping[str, Any] = field(default_factory=dict)
    peak_gigabytes: float = 0.0
    log: str = ""
    reused: bool = False

    @property
    def cause(self) -> str:
        return str(self.causes[0]) if self.causes else ""

    def failing(self, status: Status, text: str, kind: str = "other") -> Record:
        return replace(self, status=status, causes=(Cause(text, kind),))

    def with_probe(self, probe: Record) -> Record:
        """A model takes the status and causes of its first probe that fails."""
        named = tuple(replace(cause, probe=probe.name) for cause in probe.causes)
        probed = replace(self, probes=(*self.probes, replace(probe, causes=named)))
        if named and self.status is Status.PASS:
            return replace(probed, status=probe.status, causes=named)
        return probed

    def without_probes(self) -> Record:
        """The check of the example alone."""
        if self.causes and self.causes[0].probe:
            return replace(self, status=Status.PASS, causes=(), probes=())
        return replace(self, probes=())

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Record:
        """The inverse of ``asdict``, for what passes between the runner's own processes."""
        parts = {
            "status": Status(data["status"]),
            "causes": tuple(Cause(**{**c, "tests": tuple(c["tests"])}) for c in data["causes"]),
            "probes": tuple(map(cls.from_json, data["probes"])),
            **{key: tuple(Site(**s) for s in data[key]) for key in ("breaks", "failed_guards")},
            **{key: tuple(data[key]) for key in ("notes", "caveats")},
        }
        return cls(**{**data, **parts})


class ModelFailure(Exception):
    """Ends the work on one model with a status and its cause."""

    def __init__(self, status: Status, cause: Cause | str) -> None:
        super().__init__(str(cause))
        self.status = status
        self.cause = Cause(cause) if isinstance(cause, str) else cause

    def record(self, name: str) -> Record:
        """Also writes the underlying error to the worker's log."""
        traceback.print_exception(self.__cause__ or self)
        return Record(name, self.status, (self.cause,))


def how_it_ended(code: int) -> str:
    """A process's return code in words."""
    if code >= 0:
        return f"exited with status {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"
