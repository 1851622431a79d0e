"""Merge the results of all shards into one report. A missing shard fails it."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..catalog.project import find_root
from ..ci.github import GitHub, fitted
from ..options.flags import add_flags, at_least
from ..options.table import Options
from ..reports import text
from ..reports.merge import Shard, merge, with_flakes
from ..reports.operators import as_text
from ..reports.report import Report
from ..store.history import USUAL_STORE
from ..store.results import find_results
from ..store.triaged import find_triaged
from ..support.console import notice, say
from ..support.errors import UsageError
from ..support.files import (
    file_name,
    write_text,
)

_MOST_SUMMARY_BYTES = 1_000_000  # GitHub's limit is 1 MiB

EXAMPLES = ("results/ --base main/ --html report.html", "results/ --operators")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, help="results files, or folders of them")
    add("--base", nargs="+", type=Path, default=[], help="the results of the base commit")
    add("--matrix", metavar="JSON", help="what `matrix` printed: each job must be there")
    for name in ("markdown", "junit", "json", "html"):
        add(f"--{name}", dest=f"{name}_file", type=Path, metavar="FILE", help=f"also write {name}")
    add("--history", type=Path, metavar="DIR", help="the store in which to look for flaky models")
    add("--operators", action="store_true", help="also list the ATen ops that the backends got")
    add("--summary", action="store_true", help="add GitHub's job summary and annotations")
    add(
        "--comment",
        type=at_least(1),
        metavar="PR",
        help="create or update the pull request's comment",
    )
    add_flags(parser, ["strict"])


def run(
    results: list[Path],
    base: list[Path],
    matrix: str | None,
    history: Path | None,
    operators: bool,
    summary: bool,
    comment: int | None,
    user: Options,
    **files: Path | None,
) -> int:
    planned, left_out = _planned(matrix) if matrix is not None else ([], [])
    runs = find_results(results, may_be_empty=bool(planned or left_out))
    merged = merge(runs, find_results(base), planned, left_out=left_out)
    if user.strict is not None or user.is_strict:  # otherwise, as the runs were
        merged = replace(merged, strict=user.is_strict)
    root = find_root(Path.cwd()).resolve()
    if history and not history.is_dir():
        raise UsageError(f"--history {history} is not a folder. Name the store, or drop the flag.")
    merged = with_flakes(merged, history or root / USUAL_STORE)
    writers: dict[str, Callable[[Report], str]] = {
        "markdown": text.as_markdown,
        "junit": text.as_junit,
        "json": text.as_document,
        "html": partial(as_html, near=[*results, root / ".compilegate"]),
    }
    for name, write in writers.items():
        if path := files[f"{name}_file"]:
            write_text(path, write(merged))
    if operators:
        say(as_text(merged.runs))
    say(text.as_terminal(merged))
    if summary:
        if not os.environ.get("GITHUB_STEP_SUMMARY"):
            raise UsageError("--summary needs GITHUB_STEP_SUMMARY. Outside GitHub, use --markdown.")
        with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as file:
            file.write(fitted(text.as_markdown(merged), _MOST_SUMMARY_BYTES))
        top = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
        for annotation in text.as_annotations(merged, top, root):
            print(annotation)  # which `say` would make harmless
    if comment:
        marker = (
            f"<!-- compilegate report: {file_name(os.environ.get('GITHUB_WORKFLOW', 'local'))} -->"
        )
        notice(GitHub().set_comment(comment, marker, text.as_markdown(merged)))
    return merged.exit_code


def as_html(report: Report, near: Sequence[Path] = ()) -> str:
    """With what triage has found, if its folders are in or beside any of those ``near``."""
    from ..reports.pages import report_page  # late: few commands need Jinja

    return report_page(report, find_triaged([*near, *(path.absolute().parent for path in near)]))


def _planned(matrix: str) -> tuple[list[Shard], list[str]]:
    """The jobs, and what was left out."""
    try:
        document = json.loads(matrix)
        shards = [
            Shard(
                row["config"],
                row["shard"],
                os.path.normpath(row["pins"]) if row.get("pins") else "",
            )
            for row in document["include"]
        ]
        return shards, list(map(str, document.get("left_out", ())))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(
            "--matrix takes the JSON that `compilegate matrix` prints. If it is empty, planning "
            "failed and no model ran: see that job's log."
        ) from None
