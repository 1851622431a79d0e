"""What this machine is, found out without importing torch wherever that is possible."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
from pathlib import Path
from typing import Any

from compilegate_runner.processes.resources import cores
from compilegate_runner.protocol import BOOT

from ..envs.environments import Environment
from ..support import commands
from ..support.files import digest


def _output(*command: str) -> str:
    try:
        return commands.run(command, timeout=20).strip()
    except commands.CommandFailed:
        return ""


def compiler_command() -> str:
    return os.environ.get("CXX") or ("clang++" if platform.system() == "Darwin" else "g++")


def compiler() -> str:
    return _output(compiler_command(), "--version").partition("\n")[0]


def describe(device: str) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(model name|flags|Features)\s*: (.*)$", text, re.MULTILINE))
    query = "--query-gpu=name,driver_version"
    return {
        "system": platform.platform(),
        "cpu": fields.pop("model name", platform.processor() or platform.machine()),
        "cpu_features": digest(fields),
        "cores": cores(),
        "compiler": compiler(),
        "gpus": _output("nvidia-smi", query, "--format=csv,noheader") if device == "cuda" else "",
    }


def may_have(device: str) -> bool:
    """False only where the answer is certain without torch."""
    drivers = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")
    return device != "cuda" or any(map(os.path.exists, drivers)) or bool(shutil.which("nvidia-smi"))


def count(device: str, env: Environment) -> int:
    if not may_have(device):
        return 0
    answer = commands.run([env.python, BOOT, "probe", device], env=env.environ())
    return int(json.loads(answer.splitlines()[-1])["devices"])


def has(device: str, env: Environment) -> bool:
    """Other devices are left to the preflight: a vendor's backend may be what registers them."""
    return device != "cuda" or count(device, env) > 0
