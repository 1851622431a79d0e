"""What an interpreter has installed, and whether the pinned packages import."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import platform
import re
import sys
from pathlib import Path
from typing import Any

_COMMIT = re.compile(r"^git_version\b.*\b([0-9a-f]{40})\b", re.MULTILINE)


def take(modules: list[str]) -> dict[str, Any]:
    """A name that ends in ``?`` is only looked for, since importing it takes seconds."""
    commits, errors = {}, {}
    for wanted in modules:
        name = wanted.rstrip("?")
        try:
            spec = importlib.util.find_spec(name)
            if spec is None or name == wanted:
                importlib.import_module(name)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"
            continue
        version = Path(spec.origin if spec and spec.origin else "x").with_name("version.py")
        found = _COMMIT.search(version.read_text()) if version.is_file() else None
        if found:
            commits[name] = found[1]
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
