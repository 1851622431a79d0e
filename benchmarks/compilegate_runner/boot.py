"""Entry script: ``python boot.py <command> ...``. The commands are in main.py.

It is run by path so that only this package becomes importable. Putting its parent directory on
``sys.path`` would let the orchestrator's site-packages shadow the pinned ones.
"""

import importlib
import importlib.util
import json
import sys
from pathlib import Path


def _boot() -> int:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("compilegate_runner", here / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    if sys.argv[1] == "inventory":  # kept apart, so that a Python too old for the rest can say so
        inventory = importlib.import_module("compilegate_runner.inventory").take(sys.argv[2:])
        print(json.dumps(inventory))
        return 0
    return int(importlib.import_module("compilegate_runner.main").main(sys.argv[1:]))


if __name__ == "__main__":
    sys.exit(_boot())
