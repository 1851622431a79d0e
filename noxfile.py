import importlib
import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parent / folder) for folder in ("sessions", "tools")]
importlib.import_module("from_clone").prepare()

import compilegate
import own_sessions

compilegate.register()
own_sessions.register()
