"""The fp64 reference. That of a slow built-in model is kept, since several configs share it."""

from __future__ import annotations

import ctypes
import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.keeping import code_of, store_in_use
from ..kernels.store import Store, key_of
from ..protocol import BOOT
from ..tensors import dense, is_plain
from .observation import Key, Observation
from .trial import Trial
from .variations import SameRandomNumbers, to_fp64, with_the_limits_of

_LEAST_SECONDS = 1  # of the eager run
_MOST_ELEMENTS = 2**22  # more would push kernels out of the store
_MOST_UNFOLDED = 2**27  # elements, which take a gigabyte


def in_fp64(trial: Trial, eager: Observation) -> dict[Key, Tensor]:
    """Raises if the model cannot run so."""
    if not (store := store_for(trial, eager)):
        return _run(trial, eager)
    key, tensors = _key(trial, eager), eager.tensors()
    if entry := store.get(key):
        kept = torch.load(io.BytesIO(entry["reference"]), "cpu", weights_only=True)
        return {name: kept[name].to(tensors[name].device) for name in tensors if name in kept}
    exact = _run(trial, eager)
    torch.save({tuple(name): exact[name] for name in exact}, file := io.BytesIO())
    store.put(key, {"reference": file.getvalue()})
    return exact


def store_for(trial: Trial, eager: Observation) -> Store | None:
    """None unless this reference is worth keeping. A user's values are never stored."""
    tensors = eager.tensors().values()
    is_worth_it = (
        trial.model.origin != "user"
        and not (trial.settings.pretrained or trial.model.loss or trial.model.script)
        and trial.seconds > _LEAST_SECONDS
        and all(type(tensor) is Tensor and is_plain(tensor) for tensor in tensors)
        and sum(tensor.numel() for tensor in tensors) <= _MOST_ELEMENTS
    )
    return store_in_use() if is_worth_it else None


def _run(trial: Trial, eager: Observation) -> dict[Key, Tensor]:
    types = {trial.precision} if trial.cast else trial.subject.float_types()
    with (
        SameRandomNumbers(trial.settings.device) if eager.drew_random_numbers else nullcontext(),
        with_the_limits_of(types),
        _convolving_sample_by_sample(),
    ):
        watch = {*eager.state, *eager.gradients}
        return trial.observe(change=to_fp64, autocast=False, watch=watch).tensors()


def _convolving_sample_by_sample() -> AbstractContextManager[object]:
    """In fp64 the CPU unfolds a whole batch at once, with a copy for each place in the kernel."""

    def split(convolve: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def convolution(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            is_a_batch = input.is_cpu and input.dim() == weight.dim()
            if not is_a_batch or input.numel() * weight.shape[2:].numel() <= _MOST_UNFOLDED:
                return convolve(input, weight, *args, **kwargs)
            return torch.cat([convolve(one, weight, *args, **kwargs) for one in input.split(1)])

        return convolution

    names = ("conv1d", "conv2d", "conv3d")
    patches: dict[str, Any] = {name: split(getattr(functional, name)) for name in names}
    patch: AbstractContextManager[object] = mock.patch.multiple(functional, **patches)
    return patch


def _key(trial: Trial, eager: Observation) -> str:
    """Eager's own results stand for the weights, the library's code and every setting."""
    inputs = [pair for pair in eager.initial.items() if pair[0].holder == "input"]
    digests = (_digest(*pair) for pair in (*inputs, *eager.tensors().items()))
    versions = (code_of(BOOT.parent), torch.__version__, torch.version.git_version)
    return key_of(*versions, trial.model.source, trial.model.target, *digests)


def _digest(key: Key, tensor: Tensor) -> str:
    flat = dense(tensor).cpu().contiguous()
    return key_of(
        repr((key, flat.shape, flat.dtype)), ctypes.string_at(flat.data_ptr(), flat.nbytes)
    )
