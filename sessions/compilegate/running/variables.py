"""The environment variables that a model's process gets. docs/ci.md states the rule."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from types import MappingProxyType

from compilegate_runner.protocol import Model

from ..catalog.plan import PlannedRun
from ..envs.environments import Environment
from ..support.cache import shell_safe
from ..support.secrets import hide_passwords, is_secret
from . import machine

# What the system, the compilers, the devices' drivers, torch and the models' libraries read.
_ALLOWED = """
    PATH HOME USER LOGNAME TMPDIR TEMP TMP TZ LANG LANGUAGE LC_* XDG_CACHE_HOME XDG_CONFIG_HOME
    XDG_DATA_HOME PYTHON* CONDA_PREFIX LD_* DYLD_* MALLOC_* GLIBC_TUNABLES THP_* COMPILEGATE_*
    SSL_CERT_* *_CA_BUNDLE HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH
    COMPILER_PATH GCC_* CCACHE_* SDKROOT MACOSX_DEPLOYMENT_TARGET NIX_CC* NIX_CFLAGS* NIX_LDFLAGS*
    TORCH* _TORCH* PYTORCH* ATEN_* AOT* INDUCTOR_* DYNAMO_* FX_* FAKE_* TENSORIFY_* PARTITIONER_*
    _SPLITTER* USE_* ENABLE_* DISABLE_* ALLOW_* UNSAFE_* TRITON_* PTXAS_* NVPTX_* AMDGCN_* LLVM_*
    MLIR_* CUTLASS_* CUTEDSL_* HALIDE_* HL_* OMP_* GOMP_* KMP_* MKL_* ONEDNN_* DNNL_* OPENBLAS_*
    FBGEMM_* CUDA* CUBLAS* CUDNN_* NVIDIA_* NCCL_* GLOO_* HIP_* HIPBLAS* HSA_* ROCM_* ROCR_*
    MIOPEN_* GPU_DEVICE_ORDINAL ONEAPI_* SYCL_* ZE_* HF_* TRANSFORMERS_* TIMM_* TOKENIZERS_*
"""
_FOR_TESTS = ("CI", "PYTEST_*")
_FOR_DOWNLOADS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "*_PROXY", "*_proxy")
_DEFAULTS = MappingProxyType(
    {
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


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_allowed(name: str, value: str) -> bool:
    """Without being asked for."""
    harmless = not is_secret(name, value) and hide_passwords(value) == value
    return harmless and _matches(
        name.upper() if name.endswith("_proxy") else name, _ALLOWED.split()
    )


def is_from_the_hub(model: Model) -> bool:
    if model.source not in ("timm", "transformers") or Path(model.target).is_absolute():
        return False
    return "/" in model.target or (
        model.source == "transformers" and not model.target[:1].isupper()
    )


def withheld(env: Environment, planned: PlannedRun) -> list[str]:
    entries = planned.selection.entries if planned.selection else ()
    passed = [*planned.options.pass_env, *planned.run.env]
    if planned.options.pretrained or any(is_from_the_hub(entry.model) for entry in entries):
        passed += _FOR_DOWNLOADS
    if planned.run.tool in ("tests", "pytest"):
        passed += _FOR_TESTS
    inherited = env.environ().items()
    return sorted(n for n, value in inherited if not (is_allowed(n, value) or _matches(n, passed)))


def private(variables: Iterable[tuple[str, str]], pass_env: Iterable[str]) -> set[str]:
    """Whatever had to be asked for may be a secret, whatever its name."""
    return {n for n, value in variables if _matches(n, pass_env) and not is_allowed(n, value)}


def worker_environ(env: Environment, planned: PlannedRun) -> dict[str, str]:
    options, variables = planned.options, {**_DEFAULTS, **env.environ(), **planned.run.env}
    for name in withheld(env, planned):
        del variables[name]
    if folder := variables.get("TORCHINDUCTOR_CACHE_DIR"):
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(shell_safe(Path(folder)))
    if options.task != "performance":  # a spinning thread would take a neighbouring worker's core
        variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if options.task != "performance" or options.deterministic:
        # torch parses this anew for every product, which slows eager but not a CUDA graph.
        variables.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if options.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if options.task == "compile_cost" or options.with_compile_cost:
        variables["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
    if options.isa:
        machine.require_isa(options.isa)
        variables.update(_ISA_LIMITS[options.isa], ATEN_CPU_CAPABILITY=options.isa)
    return variables
