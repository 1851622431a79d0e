"""The environment variables that a model's process gets."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from ..envs.environments import Environment
from ..options.table import Options
from ..support.cache import shell_safe
from ..support.secrets import is_secret
from . import machine

_DEFAULTS = MappingProxyType(
    {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the usual check makes CUDA unusable after a fork
        "THP_MEM_ALLOC_ENABLE": "1",  # large tensors otherwise spend their time in page faults
        "PYTHONHASHSEED": "0",
        "TOKENIZERS_PARALLELISM": "false",
    }
)
_ISA_LIMITS = MappingProxyType(
    {
        "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
        "avx512": {},
    }
)


def withheld(env: Environment, options: Options, declared: Mapping[str, str]) -> list[str]:
    """Every secret but the hub's token, which gated weights need, and those asked for."""
    passed = {"HF_TOKEN", *options.pass_env, *declared}
    inherited = env.environ().items()
    return sorted(
        name for name, value in inherited if is_secret(name, value) and name not in passed
    )


def worker_environ(
    env: Environment, options: Options, declared: Mapping[str, str]
) -> dict[str, str]:
    variables = {**_DEFAULTS, **env.environ(), **declared}
    for name in withheld(env, options, declared):
        del variables[name]
    if folder := variables.get("TORCHINDUCTOR_CACHE_DIR"):
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(shell_safe(Path(folder)))
    if options.task != "performance":  # a spinning thread would take a neighbouring worker's core
        variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if options.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if options.task == "compile_cost" or options.with_compile_cost:
        variables["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
    if options.isa:
        machine.require_isa(options.isa)
        variables.update(_ISA_LIMITS[options.isa], ATEN_CPU_CAPABILITY=options.isa)
    return variables
