"""What the runner reports about a model. Imports only the standard library."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, StrEnum, auto
from typing import Any

_KEPT_LINES = 60  # at each end of one exception's message
FAKE_CALL = "when making fake tensor call"  # which ends dynamo's heading for an op's error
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


class Trait(Flag):
    """What follows from a status, wherever one is met."""

    NONE = 0
    COUNTED = auto()  # the compiled model ran to its end, so its counts mean something
    UNSTEADY = auto()  # it can come and go with the numbers, so quarantine may excuse it
    LOCATABLE = auto()  # triage can look for the op at fault
    UNCOMPILED = auto()  # no compiler had a hand in it
    UNMEASURED = auto()  # it says nothing of the model, so no baseline may hold it
    INFRASTRUCTURE = auto()  # the machine, or an interrupt, is to blame

    DIFFERS = COUNTED | LOCATABLE
    LOST = UNCOMPILED | UNMEASURED | INFRASTRUCTURE


_UPSTREAMS = "Only upstream writes it. It is read, and counts as a failure."


class Status(StrEnum):
    """The words of the ``accuracy`` column: upstream's first, then ours."""

    traits: Trait
    meaning: str

    def __new__(cls, word: str, traits: Trait = Trait.NONE, meaning: str = "") -> Status:
        status = str.__new__(cls, word)
        status._value_, status.traits, status.meaning = word, traits, meaning
        return status

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

    # fmt: off
    PASS = ("pass", Trait.COUNTED | Trait.UNSTEADY,
        "The model was compiled, and its results agree with eager's.")
    PASS_DUE_TO_SKIP = ("pass_due_to_skip", Trait.NONE, _UPSTREAMS)
    FAIL_ACCURACY = ("fail_accuracy", Trait.DIFFERS | Trait.UNSTEADY,
        "An output, a gradient or a changed tensor differs from eager's.")
    FAIL_TO_RUN = ("fail_to_run", Trait.LOCATABLE,
        "Compiling the model, or running the compiled code, raised.")
    OOM = ("OOM", Trait.NONE, "The compiled model ran out of memory, even when it ran alone.")
    EAGER_1ST_RUN_FAIL = ("eager_1st_run_fail", Trait.UNCOMPILED,
        "The model raised in eager, before anything was compiled.")
    EAGER_1ST_RUN_OOM = ("eager_1st_run_OOM", Trait.UNCOMPILED,
        "The model ran out of memory in eager.")
    EAGER_2ND_RUN_FAIL = ("eager_2nd_run_fail", Trait.UNCOMPILED,
        "The model raised when eager ran it again.")
    EAGER_2ND_RUN_OOM = ("eager_2nd_run_OOM", Trait.UNCOMPILED,
        "The model ran out of memory when eager ran it again.")
    EAGER_TWO_RUNS_DIFFER = ("eager_two_runs_differ", Trait.UNCOMPILED | Trait.UNSTEADY,
        "Two eager runs disagree, so there is no right answer.")
    MODEL_FAIL_TO_LOAD = ("model_fail_to_load", Trait.UNCOMPILED,
        "The model says that it does not support this device or mode.")
    EAGER_FAIL_TO_RUN = ("eager_fail_to_run", Trait.UNCOMPILED,
        "Importing or building the model raised.")
    TIMEOUT = ("timeout", Trait.NONE,
        "It took longer than its time limit. Its log shows where it was.")
    NOT_BITWISE_EQUIVALENT = ("not_bitwise_equivalent", Trait.NONE, _UPSTREAMS)
    FAIL_BATCH_INVARIANCE = ("fail_batch_invariance", Trait.NONE,
        "A sample's output changes with the size of its batch.")
    INFRA_ERROR = ("infra_error", Trait.LOST,
        "The machine or compilegate failed, which says nothing of the model.")

    CRASHED = ("crashed", Trait.LOCATABLE,
        "Its process was killed or ended badly, even if it had a result by then.")
    NO_GRAPH = ("no_graph", Trait.NONE, "No graph was captured, so nothing compiled was compared.")
    NO_SIGNAL = ("no_signal", Trait.COUNTED | Trait.UNSTEADY | Trait.UNCOMPILED,
        "The comparison could not have failed, or an option had no effect. Its cause says why.")
    NOT_RUN = ("not_run", Trait.UNCOMPILED | Trait.UNMEASURED,
        "It needs a checkout that is not there, or time ran out. The verdict is then partial.")
    UNFINISHED = ("unfinished", Trait.LOST,
        "The run was interrupted first. Every planned model starts so.")
    FAIL_METADATA = ("fail_metadata", Trait.DIFFERS,
        "An output's strides or `requires_grad` differ from eager's.")
    FAIL_ALIASING = ("fail_aliasing", Trait.DIFFERS,
        "An output shares memory where eager's does not, or the reverse.")
    LOST_ERROR = ("lost_error", Trait.LOCATABLE,
        "Eager raises on an input that the compiled model answers.")
    FELL_BACK = ("fell_back", Trait.COUNTED,
        "After some calls, dynamo gave up and ran the model in eager.")
    NOT_APPLICABLE = ("not_applicable", Trait.NONE,
        "A probe had nothing to try, or an op has no sample for this run. That is not a pass.")
    NOT_CHECKED = ("not_checked", Trait.UNCOMPILED,
        "A recorded call could not be copied or checked. The verdict is then partial.")
    # fmt: on


@dataclass(frozen=True)
class Cause:
    """One reason for a failure. ``text`` says it to people, and the other fields to the gate.

    docs/reference.md lists the kinds, and the fields that each one fills.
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
    status: str = ""  # what this cause alone would give, among the many of a probe
    role: str = ""  # the tensor's: output, loss, state or gradient
    holder: str = ""  # where it is kept: input, parameter, buffer, attribute, or else nothing
    path: str = ""  # its name there
    sample: str = ""  # a few values from both sides; only the assertion, which stores nothing, asks
    called_by: str = ""  # the test or script that made a recorded call

    def __str__(self) -> str:
        where = ", ".join(filter(None, [self.probe and f"probe {self.probe}", self.variant]))
        text = f"{where}: {self.text}" if where else self.text
        return f"{text} (called by {self.called_by})" if self.called_by else text


@dataclass(frozen=True)
class Site:
    """A line of the model at which the graph breaks, or whose guard failed."""

    reason: str
    place: str
    code: str

    def __str__(self) -> str:
        return f"{self.place}: {self.code} ({self.reason})"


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
        for part in traceback.format_exception(self.__cause__) if self.__cause__ else ():
            lines = part.splitlines(keepends=True)
            if len(lines) > 2 * _KEPT_LINES:  # such as a thousand warnings of g++
                lines[_KEPT_LINES:-_KEPT_LINES] = ["[lines were dropped]\n"]
            sys.stderr.writelines(lines)
        return Record(name, self.status, (self.cause,))


def all_operators(*effects: Mapping[str, Any]) -> dict[str, Any]:
    """The ops that any of these effects name, in every dtype that they give."""
    dtypes: dict[str, list[str]] = {}
    for name, its in sorted(pair for one in effects for pair in one.get("operators", {}).items()):
        dtypes[name] = sorted({*dtypes.get(name, ()), *its})
    in_eager = {name for one in effects for name in one.get("eager_operators", ())}
    return {"operators": dtypes, "eager_operators": sorted(in_eager)} if dtypes else {}


def how_it_ended(code: int) -> str:
    """A process's return code in words."""
    if code >= 0:
        return f"exited with status {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"
