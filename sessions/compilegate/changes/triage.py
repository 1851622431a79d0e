"""Running one failing model again, so that its failure is located, shrunk and written up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compilegate_runner.records import Record, Status
from compilegate_runner.triage.findings import FINDINGS, SCRIPT, Findings

from ..catalog.flags import parse_flags
from ..catalog.plan import make_plan
from ..catalog.project import Project
from ..envs import candidates
from ..gate.verdict import Kind
from ..options.table import Options
from ..running.bench import bench
from ..running.session import Session
from ..running.workspace import prepare
from ..store.results import Results, find_results
from ..support import commands
from ..support.console import notice, one_line
from ..support.errors import UsageError, unknown
from ..support.files import read_json, shown, write_text
from . import write_up

_LADDER = ("eager", "aot_eager", "inductor")
_SCRIPT_SECONDS = 600


@dataclass(frozen=True)
class Triage:
    """``target`` is a suite, a session or a config."""

    project: Project
    target: str
    user: Options
    folder: Path

    def run(self, seconds: int, *, newest: bool) -> tuple[str, bool]:
        """The report, which is also written to the folder, and whether anything failed."""
        if len(self.user.only) != 1:
            raise UsageError("triage takes one model. Pass --only once.")
        if self.user.accepting or self.user.task != "accuracy":
            raise UsageError("triage checks accuracy and accepts nothing. Drop the other flags.")
        try:
            results, statuses = self._first_failure(Options(shrink_seconds=seconds))
        except KeyboardInterrupt:
            if place := self._findings().where():
                notice(f"the first wrong op is {place}")
            if (self.folder / SCRIPT).exists():
                notice(f"the best reproducer so far, not yet run, is {shown(self.folder / SCRIPT)}")
            raise
        record, findings = results.models[0], self._findings()
        if record.status is not Status.PASS and not findings.stages:
            statuses = {**self._earlier_stages(results), **statuses}
        on_newest = self._on_the_newest(results) if newest and findings.reproduced else ""
        report = write_up.report(self.folder, results, statuses, findings, on_newest)
        write_text(self.folder / "report.md", report)
        return report, record.status is not Status.PASS

    def _first_failure(self, shrinking: Options) -> tuple[Results, dict[str, Record]]:
        """A suite's model that passes is also tried with the backends that do more."""
        results = self._measure(shrinking, self.folder)
        own = str(results.settings["backend"])
        statuses = {own: results.models[0]}
        higher = _LADDER[_LADDER.index(own) + 1 :] if own in _LADDER else ()
        for backend in () if results.place.config else higher:
            if results.models[0].status is Status.PASS:
                results = self._measure(shrinking | Options(backend=backend), self.folder)
                statuses[backend] = results.models[0]
        return results, statuses

    def _earlier_stages(self, results: Results) -> dict[str, Record]:
        own, statuses = str(results.settings["backend"]), dict[str, Record]()
        for backend in _LADDER[: _LADDER.index(own) if own in _LADDER else 2]:
            options = Options(backend=backend, backend_option=())
            if results.place.config:
                options |= Options(run=(results.name,))
            statuses[backend] = self._measure(options, self.folder / backend).models[0]
            if statuses[backend].status is not Status.PASS:
                break
        return statuses

    def _measure(self, options: Options, folder: Path) -> Results:
        """Of a session's runs, the first that fails."""
        user = self.user | Options(cache=False, fresh_process=False) | options
        if self.target in suite_names(self.project):
            files = Options(output_directory=str(folder), output="results.csv")
            return bench(self.project, self.target, user | files, study=True)[1]
        config, shard = self.project.sessions(self.target)[0]
        plan = make_plan(self.project, config, shard, user)
        runs = [each for each in plan.runs if each.models and each.options.task == "accuracy"]
        if not runs:
            raise UsageError(f"{self.target} has no accuracy run. Name a suite instead.")
        for planned in runs:
            one = Options(mode=planned.options.mode)
            one |= Options(run=(planned.name,)) if config.kind != "accuracy" else Options()
            for pins in Session(self.project, config, shard, user | one).users():
                session = Session(self.project, config, shard, pins, study=True)
                (results,) = session.run(folder).values()
                if results.models[0].status is not Status.PASS:
                    return results
        return results

    def _findings(self) -> Findings:
        path = self.folder / FINDINGS
        return msgspec.convert(read_json(path), Findings) if path.exists() else Findings()

    def _on_the_newest(self, results: Results) -> str:
        suite = self.project.suite("custom")
        with prepare(self.project, suite, Options(strict=False)) as usual:
            newest = candidates.moved_to(usual.needs.pins["torch"], "")
        write_text(self.folder / "newest" / "torch.txt", newest.text())
        pins = Options(pins=str(self.folder / "newest"), strict=False)
        with prepare(self.project, suite, pins) as workspace:
            notice(f"running the reproducer with torch {newest.label}")
            cache = {"TORCHINDUCTOR_CACHE_DIR": str(self.folder / "newest" / "cache")}
            done = commands.capture(
                [workspace.env.python, SCRIPT],
                cwd=self.folder,
                env={**workspace.env.environ(), **write_up.variables(results), **cache},
                timeout=_SCRIPT_SECONDS,
            )
        outcome = f"still fails ({one_line(done.stderr)[-200:]})" if done.returncode else "passes"
        return f"With torch {newest.label}, the newest release, the reproducer {outcome}."


def suite_names(project: Project) -> set[str]:
    return {name for suite in project.suites.values() for name in (suite.name, suite.report_name)}


def what_to_run(project: Project, target: str, user: Options) -> tuple[str, Options]:
    """For results, the session or suite and the flags of their first failure."""
    known: Sequence[str] = [*suite_names(project), *project.configs]
    if target in known or project.config(target) or project.config(target.rpartition("-")[0]):
        return target, user
    if not Path(target).exists():
        raise unknown("suite, session or results folder", target, known)
    failures = [
        words
        for run in find_results([Path(target)]).values()
        for kind in (Kind.FAILED, Kind.KNOWN, Kind.QUARANTINED)
        for finding in run.verdict().of_kind(kind)
        if not user.only or {finding.name, run.selectors.get(finding.name)} & set(user.only)
        if (words := run.triage_words(finding.name, finding.probe))
    ]
    if not failures:
        raise UsageError(
            f"{shown(Path(target))} holds no wrong result, exception or crash of that model. "
            "Name other results, or a session with --only."
        )
    if len(failures) > 1:
        notice(f"taking the first of {len(failures)} failures; --only picks a model")
    name, *flags = failures[0]
    return name, parse_flags(flags) | user.without("only")
