import sys
from pathlib import Path

# In a clone, nothing but nox has to be installed.
sys.path[:0] = [str(Path(__file__).parent / each) for each in ("sessions", "benchmarks")]

import compilegate

compilegate.register()
