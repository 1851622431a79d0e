"""What this machine is, found out without importing torch wherever that is possible."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

from compilegate_runner.processes.resources import cores
from compilegate_runner.protocol import BOOT

from ..envs.environments import Environment
from ..support import commands
from ..support.cache import cache_directory
from ..support.errors import ToolError
from ..support.files import digest, file_digest

_CPU_FLAGS = MappingProxyType({"avx2": "avx2", "avx512": "avx512bw"})


def _output(*command: str) -> str:
    try:
        return commands.run(command, timeout=20).strip()
    except commands.CommandFailed:
        return ""


def compiler_command() -> str:
    return os.environ.get("CXX") or ("clang++" if platform.system() == "Darwin" else "g++")


def compiler() -> str:
    return _output(compiler_command(), "--version").partition("\n")[0]


def compiler_digest(variables: Mapping[str, str]) -> str:
    """Of the programs, and of what they say that they do: a wrapper may read its flags anywhere."""
    named = [variables.get("CXX") or compiler_command(), variables.get("CC") or "gcc"]
    words = [word for command in named for word in (command, *command.split())]
    found = filter(None, (shutil.which(word, path=variables.get("PATH")) for word in words))
    said = []
    with suppress(commands.CommandFailed):
        asking = [*named[0].split(), "-v", "-dM", "-E", "-xc++", os.devnull]
        answer = commands.capture(asking, cwd=Path("/"), env=variables, timeout=60)
        said = [sorted(answer.stdout.splitlines()), answer.stderr]
    return digest(named, [file_digest(Path(program)) for program in dict.fromkeys(found)], said)


def toolchain_cache(env: Environment, variables: Mapping[str, str]) -> Path:
    """Where Inductor keeps what it has found out about this env's C++ compiler."""
    owner = env.key or digest(env.python)
    return cache_directory("toolchain", owner, compiler_digest(variables))


def _cpuinfo() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    return dict(re.findall(r"^(model name|flags|Features)\s*: (.*)$", text, re.MULTILINE))


def require_isa(isa: str) -> None:
    """Torch obeys an order to use instructions that the CPU lacks, and is killed at the first."""
    fields = _cpuinfo()
    if fields and _CPU_FLAGS[isa] not in fields.get("flags", "").split():
        raise ToolError(f"this run needs a CPU with {isa}. Use a machine that has one.")


def describe(device: str) -> dict[str, Any]:
    fields = _cpuinfo()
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
