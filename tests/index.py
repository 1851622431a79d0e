"""A package index of tiny wheels, so that real installers can be tested in seconds."""

import os
import zipfile
from pathlib import Path

from helpers import execute

BUILD_BACKEND = """
import os, pathlib, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    import torch
    with open(os.environ["BUILD_LOG"], "a") as log:
        print(torch.__version__, file=log)
    name = "timm-0.1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as wheel:
        wheel.writestr("timm/__init__.py", pathlib.Path("vendored/value.py").read_text())
        info = "timm-0.1.dist-info/"
        needs = "Requires-Dist: helper\\nRequires-Dist: torch==0.0\\n"
        head = "Metadata-Version: 2.1\\nName: timm\\nVersion: 0.1\\n"
        wheel.writestr(info + "METADATA", head + needs)
        tags = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        wheel.writestr(info + "WHEEL", tags)
        wheel.writestr(info + "RECORD", "")
    return name
"""


def publish(index, name, version, requires=(), commit="", source="", program=""):
    module, folder = name.replace("-", "_"), index / name
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{module}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n{source}",
        f"{module}/version.py": f"git_version = {commit!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        if program:
            script = zipfile.ZipInfo(f"{module}-{version}.data/scripts/{name}")
            script.external_attr = 0o100755 << 16
            wheel.writestr(script, f"#!/bin/sh\n{program}\n")
    links = "".join(f'<a href="{each.name}">{each.name}</a>\n' for each in folder.glob("*.whl"))
    (folder / "index.html").write_text(f"<!DOCTYPE html><html><body>{links}</body></html>")


def settings_for(index, cache, uv_cache):
    return {
        "COMPILEGATE_CACHE": str(cache),
        "UV_CACHE_DIR": str(uv_cache),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": "",
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_INDEX_URL": index.as_uri(),
    }


def python_of(done):
    assert done.code == 0, done.text
    return Path(done.out.splitlines()[-1])


def ask(python, code):
    return execute([python, "-c", code], python.parent).out.strip()
