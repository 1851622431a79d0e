"""Write a noxfile, a table, pins, a model and a workflow here. Nothing is overwritten."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ..catalog.project import DATA, own_table
from ..envs.git import default_branch
from ..support.console import say
from ..support.errors import UsageError
from ..support.files import read_text, shown, write_text

EXAMPLES = ("",)
_TEMPLATES = Path(__file__).with_name("templates")
_WORKFLOW = ".github/workflows/compilegate.yml"
_REGISTER = """\
import importlib.util

# A contributor who has not installed compilegate can still run the other sessions.
if importlib.util.find_spec("compilegate"):
    import compilegate

    compilegate.register()
"""


def run() -> int:
    for line in scaffold(Path.cwd()):
        say(line)
    return 0


def scaffold(root: Path) -> Iterator[str]:
    """Write what is missing, and say what happened to each file."""
    pyproject = root / "pyproject.toml"
    own, _ = own_table(pyproject)
    configured = bool(own.configs or own.suites) or own.builtin_configs is not None
    extended = "" if configured else _with_table(pyproject)
    workflow = (_TEMPLATES / "workflow.yml").read_text()
    workflow = workflow.replace("COMPILEGATE_SOURCE", _own_source())
    if re.fullmatch(r"[\w./-]+", branch := default_branch(root)):
        workflow = workflow.replace("[main]", f"['{branch}']").replace("/main'", f"/{branch}'")
    files = {
        "noxfile.py": _REGISTER,
        "pins/torch.txt": read_text(DATA / "pins" / "torch.txt"),
        _WORKFLOW: workflow,
    }
    if not configured:
        files["compilegate_models.py"] = (_TEMPLATES / "models.py").read_text()
    for name, text in files.items():
        if (root / name).exists() or (root / name).is_symlink():
            yield f"kept {name}"
        else:
            write_text(root / name, text)
            yield f"wrote {name}"
    if configured:
        yield "kept pyproject.toml"
    else:
        write_text(pyproject, extended)
        yield "added [tool.compilegate] to pyproject.toml"
    if not re.search(r"\bcompilegate\b", read_text(root / "noxfile.py")):
        yield f"\nAdd this to noxfile.py:\n\n{_REGISTER}"
    if 'SOURCE: ""' in read_text(root / _WORKFLOW):
        yield f"\nIn {_WORKFLOW}, set SOURCE to what pip can install compilegate from."
    first = "nox -l" if configured else "nox -s aot_eager_mine-1"
    yield f"\nNext: run `{first}` and `compilegate lock`, and commit pins/ with its locks."


def _with_table(path: Path) -> str:
    """Every byte that was there stays, line endings included."""
    table = (_TEMPLATES / "table.toml").read_text()
    try:
        before = path.read_bytes().decode() if path.exists() else ""
        newline = "\r\n" if "\r\n" in before else "\n"
        after = before + (("\n" if before else "") + table).replace("\n", newline)
        tomllib.loads(after.removeprefix("\ufeff"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(
            f"cannot append a table to {shown(path)}: {error}. Nothing was written. "
            f"Save it as UTF-8 with no inline `tool` table, or add this yourself:\n\n{table}"
        ) from None
    return after


def _own_source() -> str:
    """Where CI should install compilegate from: the git commit that this copy came from, if any."""
    try:
        origin = json.loads(
            metadata.distribution("compilegate").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        origin = {}
    if "vcs_info" in origin and re.fullmatch(r"https://[\w./-]+", origin["url"]):
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""
