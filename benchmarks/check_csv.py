"""``check_csv.py -f results.csv``: upstream's spelling of ``compilegate check``."""

import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "sessions"))
importlib.import_module("from_clone").prepare()

from compilegate.cli.main import main

sys.exit(main(["check", *sys.argv[1:]]))
