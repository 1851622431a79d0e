"""Makes compilegate importable from a clone in which nothing but nox is installed.

nox's own script mode would do this too, but it lets pip print into the JSON of ``nox -l --json``.
"""

import hashlib
import importlib.util
import re
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]


def prepare() -> None:
    sys.path.insert(0, str(ROOT / "benchmarks"))
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    missing = [each for each in needed if not importlib.util.find_spec(re.split("[<>=]", each)[0])]
    key = hashlib.sha256(repr((missing, sys.version)).encode()).hexdigest()[:12]
    folder = ROOT / ".nox" / f"libraries-{key}"
    if missing and not folder.exists():
        print(f"compilegate: installing {', '.join(missing)} in {folder}", file=sys.stderr)
        _install(missing, folder)
    if missing:
        sys.path.append(str(folder))


def _install(requirements: list[str], folder: Path) -> None:
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        python, target = f"{scratch}/tools/bin/python", Path(scratch, "libraries")
        for command in (
            [sys.executable, "-m", "virtualenv", "--quiet", f"{scratch}/tools"],
            [python, "-m", "pip", "install", "--quiet", f"--target={target}", *requirements],
        ):
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                sys.exit("compilegate: error: cannot install its libraries. Run `pip install -e .`")
        with suppress(OSError):  # another session was quicker
            target.rename(folder)
