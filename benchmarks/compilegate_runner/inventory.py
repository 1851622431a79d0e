"""What an interpreter has installed, and whether the pinned packages import."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import re
import sys
from typing import Any


def take(modules: list[str]) -> dict[str, Any]:
    commits, errors = {}, {}
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"
            continue
        try:
            commit = importlib.import_module(f"{name}.version").git_version
        except (ImportError, AttributeError):
            continue
        if re.fullmatch(r"[0-9a-f]{40}", str(commit)):
            commits[name] = commit
    # Reversed, so that the copy that an import would find wins.
    versions = {
        re.sub(r"[-_.]+", "-", each.metadata["Name"]).lower(): each.version
        for each in reversed(list(importlib.metadata.distributions(path=sys.path)))
        if each.metadata["Name"]
    }
    return {
        "python": platform.python_version(),
        "versions": versions,
        "commits": commits,
        "import_errors": errors,
    }
