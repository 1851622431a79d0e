"""Running a model's probes, one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from .. import devices
from ..compiling import EXPORTERS, Compiled, Compiler
from ..failures import failing_as
from ..judging.trial import Trial
from ..records import Cause, ModelFailure, Record, Status
from .calls import Dropout, Scalars, Steps
from .lab import Lab, Probe
from .layers import Layers
from .shapes import Layouts, Metadata, Overlap, Sizes
from .values import Errors, Values

_ALL = (
    Metadata(),
    Values(),
    Steps(),
    Errors(),
    Sizes(),
    Layouts(),
    Scalars(),
    Overlap(),
    Dropout(),
    Layers(),
)


def run_probes(
    trial: Trial,
    names: Sequence[str],
    compiler: Compiler,
    compiled: Compiled | None,
    announce: Callable[[str, str], None],
) -> Iterator[Record]:
    """A record for each. ``announce`` hears of a probe or variant before it can crash.

    It stops early if the device has been left unusable.
    """
    name = ""
    cases = trial.subject.each_case()

    def announce_variant(number: int, variant: str) -> None:
        announce(name, _label(variant, number, len(cases)))

    labs = [
        Lab(trial.of([case.inputs], case), compiler, compiled, partial(announce_variant, number))
        for number, case in enumerate(cases, start=1)
    ]
    for name in names:
        announce(name, "")
        try:
            with failing_as(Status.INFRA_ERROR):
                record = _run(next((p for p in _ALL if p.name == name), None), labs, name)
        except ModelFailure as failure:
            record = failure.record(name)
        yield record
        if (record.causes and trial.model.stops_early) or not devices.usable(trial.settings.device):
            return


def _run(probe: Probe | None, labs: Sequence[Lab], name: str) -> Record:
    if probe is None:
        return Record(name, Status.NOT_APPLICABLE)
    settings = labs[0].trial.settings
    applies = not (probe.needs_recompiling and settings.backend in EXPORTERS)
    statuses: list[Status] = []
    causes: list[Cause] = []
    dropped = 0
    for number, lab in enumerate(labs if applies else (), start=1):
        lab.next_probe(alone=len(labs) == 1)
        for variant in probe.variants(lab):
            if not devices.usable(settings.device):
                break
            if (found := probe.check(lab, variant)) is None:
                dropped += 1
                continue
            statuses.append(found.status)
            name = _label(variant.name, number, len(labs))
            causes += [replace(cause, variant=name) for cause in found.causes]
            if causes and lab.trial.model.stops_early:
                break
    failed = [status for status in statuses if status is not Status.PASS]
    status = next(iter(failed or statuses), Status.NOT_APPLICABLE)
    return Record(
        probe.name, status, tuple(causes), measurements={"tried": len(statuses), "dropped": dropped}
    )


def _label(variant: str, case: int, cases: int) -> str:
    return f"case {case}, {variant}" if cases > 1 else variant
