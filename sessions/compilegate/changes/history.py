"""Filling the store of past results: by running commits, or from results that CI has made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ..reports.report import column_of
from ..store import history
from ..store.history import Commit
from ..store.results import Results
from ..support.console import notice, one_line
from ..support.errors import CompilegateError, UsageError, explain
from ..support.files import digest
from .commits import Repository
from .workload import OwnCode


def run_missing(code: OwnCode, commits: Sequence[Commit], store: Path) -> None:
    """A gap is tried again each time, since its cause may have been the machine's."""
    selection = digest(list(code.words))
    for commit in commits:
        known = [e for e in history.entries(store, [commit.id]) if e.selection == selection]
        whole = [entry for entry in known if not (entry.gap or entry.unchecked)]
        if whole and len({(e.key, *e.models) for e in whole}) >= whole[0].runs:
            continue
        try:
            runs = {run.run_id: run for run in code.run(commit).values()}
            made = {key: history.entry_of(run, commit, column_of(run)) for key, run in runs.items()}
            if not any(entry.models for entry in made.values()):
                raise UsageError(next(iter(runs.values())).models[0].cause)
        except (CompilegateError, OSError) as error:
            reason = one_line(explain(error))[:400]
            notice(f"{commit.short} is a gap: {reason}")
            history.add(store, history.gap_at(commit, selection, reason), f"{selection} {reason}")
            continue
        for run_id, entry in made.items():
            history.add(store, replace(entry, selection=selection, runs=len(made)), run_id)


def add_results(repository: Repository, runs: Iterable[Results], store: Path) -> int:
    """The number of runs that were new to the store."""
    runs, commits = list(runs), {}
    for run in runs:
        if not run.commit or run.dirty:
            state = "had uncommitted changes" if run.dirty else "name no commit"
            raise UsageError(
                f"the results of {column_of(run)} {state}, so they belong to none. "
                "Commit, and run again. Nothing was added."
            )
        if run.commit not in commits:
            commits[run.commit] = repository.commit(run.commit)
    made = ((history.entry_of(run, commits[run.commit], column_of(run)), run) for run in runs)
    return sum(history.add(store, entry, run.run_id) for entry, run in made)
