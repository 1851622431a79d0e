"""Subcommands for CI: the matrix, the report, and Slurm."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..catalog.flags import parse_flags
from ..catalog.pin_sets import pin_sets
from ..catalog.project import find_root, load_project
from ..ci import matrix as matrices
from ..ci.github import GitHub, fitted
from ..ci.slurm import run_on_slurm
from ..reports import text
from ..reports.annotations import as_annotations
from ..reports.flakes import with_flakes
from ..reports.merge import Shard, merge
from ..reports.report import Report
from ..running.folders import scratch_folder
from ..store.history import USUAL_STORE
from ..store.results import find_results
from ..support.arguments import at_least
from ..support.console import notice, say
from ..support.errors import UsageError
from ..support.files import file_name, read_json, write_text
from .command import command

_MOST_SUMMARY_BYTES = 1_000_000  # GitHub's limit is 1 MiB


def add_commands(commands: Any) -> None:
    add = command(
        commands, "matrix", matrix, "pull", "periodic --selected inductor_timm"
    ).add_argument
    add("workflows", nargs="+", metavar="WORKFLOW", help="pull, periodic, nightly, or your own")
    add("--label", action="append", default=[], help="test-config/<name> keeps that config")
    add(
        "--event",
        type=Path,
        metavar="JSON",
        help="take labels from GitHub's event, or its ciflow tag",
    )
    add(
        "--selected",
        "--selected-test-configs",
        default="",
        metavar="A,B",
        help="keep these configs",
    )
    add("--runnable", action="store_true", help="leave out the jobs that have no runner or target")
    add("--missing", action="store_true", help="keep the runnable jobs that lack a row or target")

    add = command(
        commands, "report", report, "results/ --base main/ --html report.html"
    ).add_argument
    add("results", nargs="+", type=Path, help="results files, or folders of them")
    add("--base", nargs="+", type=Path, default=[], help="the results of the base commit")
    add("--matrix", metavar="JSON", help="what `matrix` printed: each job must be there")
    for name in ("markdown", "junit", "json", "html"):
        add(f"--{name}", dest=f"{name}_file", type=Path, metavar="FILE", help=f"also write {name}")
    add("--history", type=Path, metavar="DIR", help="the store in which to look for flaky models")
    add("--summary", action="store_true", help="add GitHub's job summary and annotations")
    add(
        "--comment",
        type=at_least(1),
        metavar="PR",
        help="create or update the pull request's comment",
    )

    add = command(commands, "submit", submit, "inductor_timm --gpus 1 -- --inference").add_argument
    add("sessions", nargs="+", metavar="SESSION", help="sessions or configs; their flags follow --")
    add("--partition", help="Slurm's partition")
    add("--minutes", type=at_least(1), default=240, help="for each job (240)")
    add("--cpus", type=at_least(1), default=2, help="for each job (2)")
    add("--gpus", type=at_least(1), help="for each job")
    add("--memory", help="for each job, such as 32G")


def matrix(
    workflows: list[str],
    label: list[str],
    event: Path | None,
    selected: str,
    runnable: bool,
    missing: bool,
) -> int:
    """Print a workflow's jobs, as the JSON of a GitHub Actions matrix."""
    payload = read_json(event) if event else {}
    if not isinstance(payload, dict):
        raise UsageError(f"{event} is not an event of GitHub's. Pass $GITHUB_EVENT_PATH.")
    labels = [
        *label,
        *(each["name"] for each in (payload.get("pull_request") or {}).get("labels", ())),
    ]
    if number := matrices.pull_request_of(payload.get("ref") or ""):
        labels += GitHub().labels(number)
    project = load_project()
    document: dict[str, Any] = {"include": matrices.matrix(project, workflows, labels, selected)}
    if runnable or missing:
        jobs, left_out = matrices.runnable(project, document["include"], recording=missing)
        if left_out and selected.strip():
            raise UsageError(f"{left_out[0]}. It was asked for by name, so nothing is planned.")
        document = {"include": jobs, "left_out": left_out}
    say(json.dumps(document))
    return 0


def report(
    results: list[Path],
    base: list[Path],
    matrix: str | None,
    history: Path | None,
    summary: bool,
    comment: int | None,
    **files: Path | None,
) -> int:
    """Merge the results of all shards into one report. A missing shard fails it."""
    planned, left_out = _planned(matrix) if matrix is not None else ([], [])
    runs = find_results(results, may_be_empty=bool(planned or left_out))
    merged = merge(runs, find_results(base), planned, left_out=left_out)
    root = find_root(Path.cwd()).resolve()
    if history and not history.is_dir():
        raise UsageError(f"--history {history} is not a folder. Name the store, or drop the flag.")
    merged = with_flakes(merged, history or root / USUAL_STORE)
    writers = {
        "markdown": text.as_markdown,
        "junit": text.as_junit,
        "json": text.as_document,
        "html": _as_html,
    }
    for name, write in writers.items():
        if path := files[f"{name}_file"]:
            write_text(path, write(merged))
    status = _conclude(merged)
    if summary:
        if not os.environ.get("GITHUB_STEP_SUMMARY"):
            raise UsageError("--summary needs GITHUB_STEP_SUMMARY. Outside GitHub, use --markdown.")
        with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as file:
            file.write(fitted(text.as_markdown(merged), _MOST_SUMMARY_BYTES))
        top = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
        for annotation in as_annotations(merged, top, root):
            print(annotation)  # which `say` would make harmless
    if comment:
        marker = (
            f"<!-- compilegate report: {file_name(os.environ.get('GITHUB_WORKFLOW', 'local'))} -->"
        )
        notice(GitHub().set_comment(comment, marker, text.as_markdown(merged)))
    return status


def _as_html(merged: Report) -> str:
    from ..reports import page  # late: no other command needs Jinja

    return page.as_html(merged)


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


def _conclude(merged: Report) -> int:
    say(text.as_terminal(merged))
    return int(merged.word == "red")


def submit(
    sessions: list[str],
    partition: str | None,
    minutes: int,
    cpus: int,
    gpus: int | None,
    memory: str | None,
    rest: Sequence[str] = (),
) -> int:
    """Run shards as Slurm jobs, and gather one report. A lost job is a missing shard."""
    project, user = load_project(), parse_flags(rest)
    found = (each for name in sessions for each in project.sessions(name))
    shards = list({config.session(shard): (config, shard) for config, shard in found}.values())
    folder = scratch_folder(project, user, "slurm")
    asked = {
        "partition": partition,
        "time": minutes,
        "cpus_per_task": cpus,
        "gpus_per_node": gpus,
        "mem": memory,
    }
    run_on_slurm(
        shards, project.root, rest, folder, {key: value for key, value in asked.items() if value}
    )
    own_pins = user.chose("pins", "python")
    planned = [
        Shard(config.name, shard, pins)
        for config, shard in shards
        for pins in (() if own_pins else pin_sets(project, config)) or ("",)
    ]
    merged = merge(find_results([folder], may_be_empty=True), planned=planned, narrowed=True)
    write_text(folder / "report.html", _as_html(merged))
    notice(f"the results and report.html are in {folder}")
    return _conclude(merged)
