"""One run of pytest with ``--compilegate``: its calls are recorded, and then checked."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

import pytest

from compilegate_runner.watching.watcher import Watcher

from ..support.cache import locked
from ..support.console import harmless
from ..support.errors import CompilegateError, UsageError, explain
from ..support.files import digest
from ..support.recordings import recording_folder, start_afresh

_NAME = "compilegate"


class Watching:
    """A worker of xdist only records, and so does pytest in a pinned env, which has no nox."""

    def __init__(self, config: pytest.Config, watcher: Watcher) -> None:
        self._config, self._watcher = config, watcher
        self._summary = ""
        given = getattr(config, "workerinput", {}).get(_NAME) or config.option.compilegate_record
        self._request = None if given or config.option.collectonly else self._requested()
        if self._request:
            given = recording_folder(self._request.project.root, "pytest")
            config.add_cleanup((held := ExitStack()).close)
            with _as_pytests():
                held.enter_context(locked(f"recording-{digest(given)}", "another pytest's check"))
                start_afresh(given)
        self._folder = watcher.folder = Path(given) if given else None
        watcher.test = "the collection of the tests"

    def _requested(self) -> Any:
        from ..catalog.project import find_root, load_project
        from ..options.flags import parse_flags
        from ..running.watch import request_for

        with _as_pytests():
            try:
                flags = shlex.split(self._config.option.compilegate_flags)
            except ValueError as error:
                raise UsageError(f"--compilegate-flags: {error}. Close the quote.") from None
            return request_for(load_project(find_root(self._config.rootpath)), parse_flags(flags))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_NAME] = str(self._folder or "")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._watcher.test = item.nodeid
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        try:
            done = yield
        finally:
            self._watcher.close()
        if self._request and session.testscollected:
            for name, text in self._failures():
                self._fail(session, name, text)
        return done

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section(_NAME)
            terminalreporter.line(harmless(self._summary.strip()))

    def _failures(self) -> list[tuple[str, str]]:
        from ..reports.text import as_terminal, in_full
        from ..running.execute import report_of
        from ..running.watch import check_recording
        from ..support.commands import interruptible

        assert self._request and self._folder
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.line("")
        try:
            with interruptible(), chdir(self._config.invocation_params.dir):
                executed = check_recording(self._request, self._folder)
                report = report_of(self._request, executed)
                self._summary = as_terminal(report)
                failures: dict[str, list[str]] = {}
                for cell in filter(report.blocks, report.cells):
                    lines = in_full(cell, f"{cell.model} in {cell.column}", with_commands=True)
                    failures.setdefault(cell.model, []).extend(lines)
        except (CompilegateError, OSError) as error:
            return [("error", explain(error))]
        found = [(name, "\n".join(lines).strip()) for name, lines in failures.items()]
        return found or ([("verdict", report.headline)] if report.exit_code else [])

    def _fail(self, session: pytest.Session, name: str, text: str) -> None:
        """As a test of its own, so that every plugin that reports on tests reports on it."""
        nodeid, hook = f"{_NAME}::{name}", self._config.hook
        session.testscollected += 1
        where = (_NAME, None, name)
        hook.pytest_runtest_logstart(nodeid=nodeid, location=where)
        for when in ("setup", "call", "teardown"):
            report = pytest.TestReport(nodeid, where, {}, "passed", None, when)
            if when == "call":
                report.outcome, report.longrepr = "failed", harmless(text)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=where)


@contextmanager
def _as_pytests() -> Iterator[None]:
    try:
        yield
    except (CompilegateError, OSError) as error:
        raise pytest.UsageError(f"{_NAME}: {explain(error)}") from None
