"""Subcommands that look across commits, and across releases of torch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..catalog.project import load_project
from ..changes import compat as compatibility
from ..changes.commits import Repository
from ..changes.history import add_results, run_missing
from ..changes.workload import OwnCode, parse_workload
from ..options.table import Options
from ..reports import trends
from ..running.folders import results_folder
from ..store.history import USUAL_STORE, entries
from ..store.results import find_results
from ..support.console import notice, say
from ..support.errors import UsageError
from ..support.files import shown, write_text
from .command import command


def add_commands(commands: Any) -> None:
    examples = ("HEAD~5..HEAD --html page.html -- cpu_inductor_mine", "--add results/", "main")
    add = command(commands, "history", history, *examples).add_argument
    add("span", nargs="?", metavar="COMMITS", help="A..B, or all up to a ref (default: all stored)")
    add("--store", type=Path, metavar="DIR", help=f"the folder of past results ({USUAL_STORE})")
    add("--add", nargs="+", type=Path, default=[], metavar="RESULTS", help="store these results")
    add("--html", type=Path, metavar="FILE", help="also draw each series on a page")

    example = '"torch>=2.12" --markdown table.md -- cpu_inductor_mine'
    add = command(commands, "compat", compat, example).add_argument
    add("versions", help="the releases to try; of each, the newest patch runs")
    add("--nightly", action="store_true", help="also try the newest nightly")
    add("--python", action="append", default=[], metavar="PATH", help="also try its torch")
    add("--markdown", type=Path, metavar="FILE", help="also write the table there")


def history(
    span: str | None,
    store: Path | None,
    add: list[Path],
    html: Path | None,
    rest: Sequence[str] = (),
) -> int:
    """Show what each commit changed: status, graph breaks, compile cost, speedup and memory.

    After --, say what to run, as for compare. Each commit that the store lacks then runs with its
    own code and pins. Without that, only what is stored is shown.
    """
    project = load_project()
    if store is None:
        results_folder(project, Options())  # which keeps the usual store out of git
    store, repository = (store or project.root / USUAL_STORE).absolute(), Repository(project.root)
    if add:
        notice(f"added {add_results(repository, find_results(add).values(), store)} runs")
        if not (span or html or rest):
            return 0
    if rest and ".." not in (span or ""):
        raise UsageError("say which commits to run, such as HEAD~5..HEAD.")
    commits = repository.commits(span) if span else []
    if rest:
        run_missing(OwnCode.of(project, rest, "history"), commits, store)
    found = list(entries(store, [commit.id for commit in commits] if span else None))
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
        from ..reports.trends_page import as_html  # late: few commands need Jinja

        write_text(html, as_html(series))
        notice(f"wrote {html}")
    return 0


def compat(
    versions: str, nightly: bool, python: list[str], markdown: Path | None, rest: Sequence[str] = ()
) -> int:
    """Print a Markdown table of models by torch version.

    After --, say what to run, as for compare. Exits 1 unless every cell is a pass.
    """
    workload = parse_workload(load_project(), rest, "compat")
    table = list(compatibility.columns(workload, versions, nightly=nightly, pythons=python))
    if markdown:
        write_text(markdown, compatibility.as_markdown(table))
    say(compatibility.as_markdown(table).rstrip())
    notice(f"the results are in {workload.folder}")
    return int(not compatibility.all_pass(table))
