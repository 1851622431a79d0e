"""Show what each commit changed: status, graph breaks, compile cost, speedup and memory.

After --, say what to run, as for compare. Each commit that the store lacks then runs with its
own code and pins. Without that, only what is stored is shown.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..catalog.project import load_project
from ..comparing.commits import Repository
from ..comparing.workload import OwnCode
from ..options.table import Options
from ..reports import trends
from ..running.folders import results_folder
from ..store import history
from ..store.history import USUAL_STORE, Commit
from ..store.results import Results, find_results
from ..support.console import notice, one_line, say
from ..support.errors import CompilegateError, ToolError, UsageError, explain
from ..support.files import (
    shown,
    write_text,
)

EXAMPLES = ("HEAD~5..HEAD --html page.html -- cpu_inductor_mine", "--add results/", "main")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("span", nargs="?", metavar="COMMITS", help="A..B, or all up to a ref (default: all stored)")
    add("--store", type=Path, metavar="DIR", help=f"the folder of past results ({USUAL_STORE})")
    add("--add", nargs="+", type=Path, default=[], metavar="RESULTS", help="store these results")
    add("--html", type=Path, metavar="FILE", help="also draw each series on a page")


def run(
    span: str | None,
    store: Path | None,
    add: list[Path],
    html: Path | None,
    rest: Sequence[str] = (),
) -> int:
    project = load_project()
    if store is None:
        results_folder(project, Options())  # which keeps the usual store out of git
    store, repository = (store or project.root / USUAL_STORE).absolute(), Repository(project.root)
    if add:
        notice(f"added {_add_results(repository, find_results(add).values(), store)} runs")
        if not (span or html or rest):
            return 0
    if rest and ".." not in (span or ""):
        raise UsageError("say which commits to run, such as HEAD~5..HEAD.")
    commits = repository.commits(span) if span else []
    if rest:
        _run_missing(OwnCode.of(project, rest, "history"), commits, store)
    found = list(history.entries(store, [commit.id for commit in commits] if span else None))
    if not found:
        raise UsageError(f"{shown(store)} has none of these commits. Say what to run after `--`.")
    stored = {entry.commit.id: entry.commit for entry in found}
    if ".." not in (span or ""):
        order = commits or repository.in_order(stored.values())
        commits = [commit for commit in order if commit.id in stored]
    series = trends.trends_of(commits, found)
    say("\n".join(trends.as_lines(series)))
    if not series.series:
        raise UsageError("no commit could be run. The lines above say why.")
    if html:
        from ..reports.pages import history_page  # late: few commands need Jinja

        write_text(html, history_page(series))
        notice(f"wrote {html}")
    return 0


def _run_missing(code: OwnCode, commits: Sequence[Commit], store: Path) -> None:
    """A gap is tried again each time, since its cause may have been the machine's."""
    selection = code.selection
    for commit in commits:
        if code.stored(store, commit):
            continue
        try:
            runs = {run.run_id: run for run in code.run(commit).values()}
            made = {key: history.entry_of(run, commit) for key, run in runs.items()}
            if not any(entry.models for entry in made.values()):
                raise ToolError(next(iter(runs.values())).models[0].cause)
        except (CompilegateError, OSError) as error:
            reason = one_line(explain(error))[:400]
            notice(f"{commit.short} is a gap: {reason}")
            history.add(store, history.gap_at(commit, selection, reason), f"{selection} {reason}")
            continue
        for run_id, entry in made.items():
            history.add(store, replace(entry, selection=selection, runs=len(made)), run_id)


def _add_results(repository: Repository, runs: Iterable[Results], store: Path) -> int:
    """The number of runs that were new to the store."""
    runs, commits = list(runs), {}
    for run in runs:
        if not run.commit or run.dirty:
            state = "had uncommitted changes" if run.dirty else "name no commit"
            raise UsageError(
                f"the results of {run.label} {state}, so they belong to none. "
                "Commit, and run again. Nothing was added."
            )
        if run.commit not in commits:
            commits[run.commit] = repository.commit(run.commit)
    made = ((history.entry_of(run, commits[run.commit]), run) for run in runs)
    return sum(history.add(store, entry, run.run_id) for entry, run in made)
