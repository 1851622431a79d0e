import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "sessions"))
importlib.import_module("from_clone").prepare()

import compilegate

compilegate.register()
