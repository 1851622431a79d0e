"""Which of a run's models can run here, with their checkout and their own requirements."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from compilegate_runner.protocol import Model, checkout_models
from compilegate_runner.records import Cause, Record, Status

from ..catalog.plan import PlannedRun
from ..catalog.suites import Entry
from ..envs import extras, git
from ..options.table import Options
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, NetworkError, UsageError, unknown
from .workspace import Workspace


@dataclass(frozen=True)
class Roster:
    """The models that can run, and a finished record for each that cannot."""

    models: tuple[Model, ...]
    absent: tuple[Record, ...]
    checkout: str


def roster(planned: PlannedRun, workspace: Workspace) -> Roster:
    assert planned.selection is not None
    entries, suite, options = planned.selection.entries, planned.suite, planned.options
    needs_checkout = any(each.model.source == "checkout" for each in entries)
    checkout, why_not = _checkout(workspace, options) if needs_checkout else (None, "")
    folders = checkout_models(checkout) if checkout else {}
    models, absent = [], []
    for entry in entries:
        model = entry.model
        if model.source == "checkout" and model.target not in folders:
            if checkout or not entry.listed:
                where = f"suite {suite.name}" + ("" if checkout else f" ({why_not})")
                raise unknown(
                    "model",
                    model.name,
                    [*suite.entries, *folders] if not entry.listed else folders,
                    where,
                )
            absent.append(
                Record(model.name, Status.NOT_RUN, (Cause(why_not),), origin=model.origin)
            )
            continue
        try:
            models.append(_with_extras(entry, folders, workspace))
        except CompilegateError as error:
            cause = Cause(f"its requirements do not install: {one_line(str(error))[:600]}")
            absent.append(Record(model.name, Status.INFRA_ERROR, (cause,), origin=model.origin))
    return Roster(tuple(models), tuple(absent), str(checkout or ""))


def _checkout(workspace: Workspace, options: Options) -> tuple[Path | None, str]:
    if options.no_checkout:
        return None, "--no-checkout leaves TorchBench's own models out"
    try:
        return git.checkout(workspace.needs.pins["torchbench"]), ""
    except NetworkError as error:
        if workspace.strict:
            raise UsageError(
                f"{error}\nPass --no-checkout to choose a partial run of the other models."
            ) from None
        notice(f"{error}; the models that only TorchBench has are not run")
        return None, "TorchBench's repository cannot be reached"


def _with_extras(entry: Entry, folders: Mapping[str, Path], workspace: Workspace) -> Model:
    """A row's requirements are locked. A model without a row brings its own, resolved afresh."""
    model = entry.model
    requirements = entry.requirements if entry.listed else extras.declared_in(folders[model.target])
    if not requirements or not workspace.env.key:
        return model
    folder = extras.install_extras(
        model.name,
        requirements,
        workspace.needs,
        workspace.env,
        strict=workspace.strict,
        committed=entry.listed,
    )
    return replace(model, extra_packages=str(folder))
