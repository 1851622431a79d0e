"""Devices, through torch's generic device modules (``torch.cuda``, ``torch.xpu``, ...)."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .protocol import SEED


def _call(device: str, function: str, default: Any = None) -> Any:
    module = getattr(torch, torch.device(device).type, None)
    return getattr(module, function)() if hasattr(module, function) else default


def count(device: str) -> int:
    try:
        return int(_call(device, "device_count", 1)) if _call(device, "is_available") else 0
    except RuntimeError:  # not a device type that this torch knows
        return 0


def describe(device: str) -> dict[str, Any]:
    if device == "cpu" or not count(device):
        return {"devices": count(device)}
    free, _ = _call(device, "mem_get_info", (0, 0))
    return {
        "devices": count(device),
        "device_name": _call(device, "get_device_name", device),
        "device_gigabytes": round(free / 1e9, 1),
    }


def select(device: str, index: int) -> None:
    if index:
        getattr(torch, torch.device(device).type).set_device(index)


def synchronize(device: str) -> None:
    _call(device, "synchronize")


def usable(device: str) -> bool:
    """After a failed assertion in a GPU's kernel, every later call of that process fails."""
    try:
        synchronize(device)
    except RuntimeError:
        return False
    return True


def release_memory(device: str) -> None:
    """torch keeps what it has freed, and so from the other workers on that device."""
    _call(device, "empty_cache")


def reset_peak_memory(device: str) -> None:
    release_memory(device)
    _call(device, "reset_peak_memory_stats")


def peak_memory(device: str) -> int:
    return int(_call(device, "max_memory_allocated", 0))


def drawing_device(device: str) -> str:
    """A check whose tensors are all on the CPU, or that has none, may still draw on a GPU."""
    return "cuda" if device == "cpu" and torch.cuda.is_initialized() else device


def random_state(device: str) -> list[torch.Tensor]:
    states = (torch.get_rng_state(), _call(device, "get_rng_state"))
    return [state for state in states if state is not None]


@contextmanager
def watching_random_numbers(device: str) -> Iterator[Callable[[], bool]]:
    """Reseed, and give a function that says whether torch has drawn any since."""
    reseed(device := drawing_device(device))
    before = random_state(device)
    yield lambda: not all(map(torch.equal, before, random_state(device)))


def reseed(device: str = "") -> None:
    if device == "cpu":  # torch.manual_seed would reach every other device too
        torch.default_generator.manual_seed(SEED)
    else:
        torch.manual_seed(SEED)
    random.seed(SEED)
    try:
        import numpy
    except ImportError:
        return
    numpy.random.seed(SEED)
