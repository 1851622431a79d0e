"""``check_csv.py -f results.csv``: upstream's spelling of ``compilegate check``."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "sessions"))

from compilegate.cli.main import main

sys.exit(main(["check", *sys.argv[1:]]))
