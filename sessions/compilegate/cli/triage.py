"""Find a failing model's first wrong op and its line, and shrink it to a small script."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from compilegate_runner.records import Record, Status
from compilegate_runner.triage.findings import SCRIPT

from ..catalog.plan import make_plan
from ..catalog.project import Project, load_project
from ..envs import candidates
from ..options.flags import add_flags
from ..options.table import OPTIONS, Options
from ..reports.report import Report
from ..reports.triage import STAGES, variables, write_up
from ..running.execute import execute, users_by_pin_set
from ..running.execution import Request
from ..running.folders import new_folder
from ..running.variables import is_allowed
from ..running.workspace import prepare
from ..store.results import Results, find_results
from ..store.triaged import PURPOSE, read_findings
from ..support import commands
from ..support.console import notice, one_line, say
from ..support.errors import UsageError, unknown
from ..support.files import (
    shown,
    write_text,
)
from ..support.secrets import HIDDEN, redact

_LADDER = tuple(STAGES)
_SHRINKING_SECONDS = _SCRIPT_SECONDS = 600

EXAMPLES = (
    "cpu_inductor_timm-1 --only mobilenetv2_100",
    ".compilegate/results",
    "timm --only mobilenetv2_100 --training",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="WHAT", help="a session or a suite, with --only; or a results folder")
    add("--newest", action="store_true", help="also run the reproducer with the newest torch")
    add(
        "--attach",
        action="store_true",
        help="let the issue's text have the log, and name inputs.pt",
    )
    add_flags(parser, OPTIONS)


def run(target: str, newest: bool, attach: bool, user: Options) -> int:
    project, time_limit = load_project(), user.time_limit or _SHRINKING_SECONDS
    user = user.without("time_limit")
    target, user = _what_to_run(project, target, user)
    if len(user.only) != 1:
        raise UsageError("triage takes one model. Pass --only once.")
    if user.accepting or user.task != "accuracy":
        raise UsageError("triage checks accuracy and accepts nothing. Drop the other flags.")
    folder = new_folder(project, user, PURPOSE)
    notice(f"the files, with the best reproducer so far, are in {folder}")
    user |= Options(cache=False, fresh_process=False)
    request = Request(project, *project.runnable(target)[0], user, folder, study=True)
    try:
        results, statuses = _first_failure(replace(request, triage_seconds=time_limit))
    except KeyboardInterrupt:
        if place := read_findings(folder).where():
            notice(f"the first wrong op is {place}")
        if (folder / SCRIPT).exists():
            notice(f"the best reproducer so far, not yet run, is {shown(folder / SCRIPT)}")
        raise
    failed, findings = results.models[0].status is not Status.PASS, read_findings(folder)
    if failed and not findings.stages:
        statuses = {**_earlier_stages(request, folder, results), **statuses}
    on_newest = _on_the_newest(project, folder, results) if newest and findings.reproduced else ""
    report = write_up(folder, results, statuses, findings, on_newest, attach=attach)
    write_text(folder / "report.md", report)
    say(report)
    notice(f"the files are in {folder}")
    return int(failed)


def _what_to_run(project: Project, target: str, user: Options) -> tuple[str, Options]:
    """For results, the session or suite and the options of their first failure."""
    known = [*project.suite_names, *project.configs]
    if target in known or project.config(target) or project.config(target.rpartition("-")[0]):
        return target, user
    if not Path(target).exists():
        raise unknown("suite, session or results folder", target, known)
    failures = [
        (cell.run, cell.run.options_for(cell.model, cell.finding.probe))
        for cell in sorted(Report.of(find_results([Path(target)])).cells, key=lambda c: c.kind.rank)
        if cell.run and "triage" in cell.commands
        if not user.only or {cell.model, cell.run.selectors.get(cell.model)} & set(user.only)
    ]
    if not failures:
        raise UsageError(
            f"{shown(Path(target))} holds no wrong result, exception or crash of that model. "
            "Name other results, or a session with --only."
        )
    if len(failures) > 1:
        notice(f"taking the first of {len(failures)} failures; --only picks a model")
    results, options = failures[0]
    options |= user.without("only")
    for name in ("backend_option", "inductor_config"):
        if any(HIDDEN in text for text in getattr(options, name)):
            flag = OPTIONS[name].flags[0]
            raise UsageError(
                f"the results do not keep the secret in {flag}. Pass each {flag} again."
            )
    return results.runnable, options


def _first_failure(request: Request) -> tuple[Results, dict[str, Record]]:
    """A suite's model that passes is also tried with the backends that do more."""
    results = _measure(request, Options())
    own = str(results.settings["backend"])
    statuses = {own: results.models[0]}
    if own in _LADDER and not results.place.config:
        for backend in _LADDER[_LADDER.index(own) + 1 :]:
            if results.models[0].status is Status.PASS:
                results = _measure(request, Options(backend=backend))
                statuses[backend] = results.models[0]
    return results, statuses


def _earlier_stages(request: Request, folder: Path, results: Results) -> dict[str, Record]:
    own, statuses = str(results.settings["backend"]), dict[str, Record]()
    for backend in _LADDER[: _LADDER.index(own) if own in _LADDER else 2]:
        options = Options(backend=backend, backend_option=(), run=(results.name,))
        statuses[backend] = _measure(replace(request, folder=folder / backend), options).models[0]
        if statuses[backend].status is not Status.PASS:
            break
    return statuses


def _measure(request: Request, options: Options) -> Results:
    """Of the accuracy runs, the first that fails."""
    config, user = request.config, request.user | options
    plan = make_plan(request.project, config, request.shard, user)
    runs = [
        planned for planned in plan.runs if planned.models and planned.options.task == "accuracy"
    ]
    if not runs:
        raise UsageError(f"{config.name} has no accuracy run. Name a suite instead.")
    for planned in runs:
        one = user | Options(mode=planned.options.mode)
        if config.kind in ("dashboard", "explicit"):
            one |= Options(run=(planned.name,))
        for pinned in users_by_pin_set(replace(request, user=one)).values():
            (results,) = execute(replace(request, user=pinned)).results.values()
            if results.models[0].status is not Status.PASS:
                return results
    return results


def _on_the_newest(project: Project, folder: Path, results: Results) -> str:
    suite, own = project.suite("custom"), folder / "newest"
    with prepare(project, suite, Options(strict=False)) as usual:
        newest = candidates.moved_to(usual.needs.pins["torch"], "")
    write_text(own / "torch.txt", newest.text())
    with prepare(project, suite, Options(pins=str(own), strict=False)) as workspace:
        notice(f"running the reproducer with torch {newest.label}")
        env = {
            name: value
            for name, value in workspace.env.environ().items()
            if is_allowed(name, value)
        }
        env.update(variables(results), TORCHINDUCTOR_CACHE_DIR=str(own / "cache"))
        done = commands.capture(
            [workspace.env.python, SCRIPT], cwd=folder, env=env, timeout=_SCRIPT_SECONDS
        )
    outcome = (
        f"still fails ({one_line(redact(done.stderr))[-200:]})" if done.returncode else "passes"
    )
    return f"With torch {newest.label}, the newest release, the reproducer {outcome}."
