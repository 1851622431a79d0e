"""Sessions that measure compilegate itself."""

from __future__ import annotations

from compilegate.catalog.project import Project
from compilegate.options.table import Options
from compilegate.running.execute import execute
from compilegate.running.execution import Request
from compilegate.store.results import Results


def bench(project: Project, suite: str, user: Options, kernel_store: str = "") -> Results:
    """With no probes but those that are named, and marked so that no report takes it in."""
    user = Options(probes=("none",)) | user
    request = Request(project, project.bench(suite), 1, user, study=True, kernel_store=kernel_store)
    (results,) = execute(request).results.values()
    return results
