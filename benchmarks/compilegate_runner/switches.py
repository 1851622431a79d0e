"""Taking torch's process-wide settings from one process to another."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch

CONFIGS = (
    *("torch._dynamo.config", "torch._functorch.config"),
    *("torch._inductor.config", "torch.fx.experimental._config"),
)
_BACKENDS = (
    *("cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cudnn.enabled", "mkldnn.enabled"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
)
_NEWER_TF32 = ("cuda.matmul", "cudnn.conv", "cudnn.rnn")
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")
_OF_THE_PROCESS = ("compile_threads", "triton.unique_kernel_names")


@dataclass(frozen=True)
class Switches:
    """Each of ``calls`` is a function, and the arguments to call it with."""

    calls: tuple[tuple[Any, ...], ...]
    configs: Mapping[str, Mapping[str, Any]]

    def apply(self) -> None:
        for function, *arguments in self.calls:
            function(*arguments)
        for name, values in self.configs.items():
            config = importlib.import_module(name)
            own = config.get_config_copy()
            known = (key for key in values if key in own and key not in _OF_THE_PROCESS)
            config.load_config({key: values[key] for key in known if values[key] != own[key]})


def taken(*, with_the_compilers: bool) -> Switches:
    names = (*CONFIGS, "torch.compiler.config") if with_the_compilers else ()
    configs = {name: importlib.import_module(name).get_config_copy() for name in names}
    return Switches(tuple(_calls()), configs)


def autocast_dtype(device: str) -> str:
    """That of the autocast which is in force there, if any."""
    if not (hasattr(torch, "get_autocast_dtype") and torch.is_autocast_enabled(device)):
        return ""
    return str(torch.get_autocast_dtype(device)).removeprefix("torch.")


def _calls() -> Iterator[tuple[Any, ...]]:
    yield torch.set_default_dtype, torch.get_default_dtype()
    yield torch.set_num_threads, torch.get_num_threads()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    deterministic = partial(torch.use_deterministic_algorithms, warn_only=warn_only)
    yield deterministic, torch.are_deterministic_algorithms_enabled()
    if (device := torch.empty(0).device).type != "cpu":
        yield torch.set_default_device, device
    if torch.cuda.is_initialized():
        yield _select_gpu, torch.cuda.current_device()
    for kernel in _ATTENTION:
        enabled = getattr(torch.backends.cuda, f"{kernel}_sdp_enabled")()
        yield getattr(torch.backends.cuda, f"enable_{kernel}_sdp"), enabled
    for name in _BACKENDS:
        try:
            yield _switch, name, attrgetter(name)(torch.backends)
        except RuntimeError:  # once TF32 is set in torch's newer way, reading the older one raises
            for newer in (f"{owner}.fp32_precision" for owner in _NEWER_TF32):
                yield _switch, newer, attrgetter(newer)(torch.backends)


def _select_gpu(index: int) -> None:
    if index < torch.cuda.device_count():  # a worker for the CPU sees none
        torch.cuda.set_device(index)


def _switch(name: str, value: object) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(attrgetter(owner)(torch.backends), attribute, value)
