"""The tests in this folder call the runner directly, so they borrow the pinned env's torch."""

import importlib
import os
import site
import sys
from pathlib import Path
from unittest import mock

from helpers import FIXTURES, ROOT, execute

_built = execute([sys.executable, "-m", "compilegate", "env", "custom"], ROOT)
assert _built.code == 0, _built.text
for _folder in Path(_built.out.splitlines()[-1]).parents[1].glob("lib/*/site-packages"):
    site.addsitedir(str(_folder))
sys.path.append(str(FIXTURES))

# A backward pass before any compile lets the assertion fork, which is quicker than a fresh start.
with mock.patch.dict(os.environ, OMP_WAIT_POLICY="PASSIVE"):  # idle threads must not spin
    importlib.import_module("torch").ones((), requires_grad=True).neg().backward()
