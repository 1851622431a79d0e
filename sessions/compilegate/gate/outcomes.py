"""What a model did, or is expected to do, as the gate sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from compilegate_runner.records import Cause, Record, Site, Status

from .speed import Speed

METRICS = ("graph_breaks", "calls_captured", "fallbacks_to_eager", "recompiles")
# A model's name, and one of its probes, or "" for the check of its example.
Check = tuple[str, str]


class Outcome(NamedTuple):
    """A count of None was not recorded, and is not gated."""

    status: Status
    graph_breaks: int | None = None
    calls_captured: int | None = None
    fallbacks_to_eager: int | None = None
    recompiles: int | None = None
    unique_graphs: int | None = None
    causes: tuple[Cause, ...] = ()
    recompile_limits_hit: int | None = None
    breaks: tuple[Site, ...] = ()
    failed_guards: tuple[Site, ...] = ()
    caveats: tuple[str, ...] = ()
    speed: Speed | None = None
    cost: tuple[str, int] | None = None

    @classmethod
    def of(cls, record: Record) -> Outcome:
        counted = (*METRICS, "unique_graphs", "recompile_limits_hit")
        found = record.measurements
        return cls(
            record.status,
            causes=record.causes,
            breaks=record.breaks,
            failed_guards=record.failed_guards,
            caveats=record.caveats,
            speed=Speed.of(record),
            cost=(found["metric"], min(found["counts"])) if "metric" in found else None,
            **{name: record.counters.get(name) for name in counted},
        )

    def for_a_row(self) -> Outcome:
        """Counts stop at dynamo's recompile limit, so a row can hold that only as a failure."""
        if self.status is not Status.PASS or not self.recompile_limits_hit:
            return self
        cause = Cause("dynamo hit its recompile limit", "fell back")
        return self._replace(status=Status.FELL_BACK, causes=(cause,))


def outcomes_of(records: Iterable[Record]) -> dict[Check, Outcome]:
    outcomes = {}
    for record in records:
        outcomes[record.name, ""] = Outcome.of(record.without_probes())
        for probe in record.probes:
            if probe.status is not Status.NOT_APPLICABLE:
                outcomes[record.name, probe.name] = Outcome(probe.status, causes=probe.causes)
    return outcomes
