"""Finding the precision in which eager really computes each tensor, whatever its own dtype is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ..tensors import is_plain
from .eager import Eager
from .observation import Key
from .trial import Trial, Watch

_PRODUCT = re.compile(
    r"(add|addb|baddb|b)?mm|_addmm_activation|linear|matmul|.*_attention.*|_trans.*"
)
_CONVOLUTION = re.compile(r".*convolution.*|_cudnn_rnn.*")
# TF32 has the ten bits of float16.
_REDUCED = {"tf32": torch.float16, "bf16": torch.bfloat16}


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """fp8 counts as bfloat16: it is only stored, and its large steps are eager's own error."""
    found = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)
    return torch.bfloat16 if found.itemsize == 1 else found


def precisions(trial: Trial, watch: Watch) -> dict[Key, torch.dtype]:
    """For each tensor, the coarsest type that an op on the way to it has rounded to."""
    tracker = _Tracker()
    with tracker:
        seen = trial.observe(Eager(), watch=watch)
        return {key: tracker.precision_of([tensor]) for key, tensor in seen.tensors().items()}


class _Tracker(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rounded: dict[StorageWeakRef, torch.dtype] = {}

    def precision_of(self, tensors: Iterable[Tensor]) -> torch.dtype:
        storages = (storage for tensor in tensors for storage in _storages(tensor))
        return coarsest(self._rounded.get(storage, torch.float64) for storage in storages)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        made = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]
        name = func.overloadpacket.__name__
        if func.is_view or name == "set_":
            return result
        made += _written(func, args, kwargs or {})
        # Only the shape of what these are given matters.
        inherited = [] if name.endswith("_like") or name.startswith("new_") else given
        dtypes = [self.precision_of(inherited), *_reduced(name, made)]
        copies = name in ("clone", "_to_copy") and made[0].dtype == given[0].dtype
        draws = not given and torch.Tag.nondeterministic_seeded in func.tags
        for tensor in made:
            own = [tensor.dtype] if tensor.is_floating_point() and not (copies or draws) else []
            for storage in _storages(tensor):
                self._rounded[storage] = coarsest([*dtypes, *own])
        return result


def _written(func: Any, args: Any, kwargs: Any) -> list[Tensor]:
    """Batch norm changes its statistics without saying so."""
    declared = func._schema.arguments
    values = {**dict(zip((one.name for one in declared), args, strict=False)), **kwargs}
    names = [
        one.name
        for one in declared
        if (one.alias_info and one.alias_info.is_write) or one.name.startswith("running_")
    ]
    changed = pytree.tree_leaves([values.get(name) for name in names])
    return [leaf for leaf in changed if isinstance(leaf, Tensor)]


def _reduced(name: str, made: list[Tensor]) -> list[torch.dtype]:
    """The type in which torch's settings allow this float32 op to be done."""
    kind = "matmul" if _PRODUCT.fullmatch(name) else "conv" if _CONVOLUTION.fullmatch(name) else ""
    if not (kind and made and made[0].dtype is torch.float32):
        return []
    backends = torch.backends
    owner = (backends.cuda if kind == "matmul" else backends.cudnn) if made[0].is_cuda else None
    switches = getattr(owner or backends.mkldnn, kind, owner)
    setting = getattr(switches, "fp32_precision", None)
    if setting is None:  # before torch 2.9
        setting = "tf32" if getattr(switches, "allow_tf32", False) else ""
    return [_REDUCED[setting]] if setting in _REDUCED else []


def _storages(tensor: Tensor) -> Iterator[StorageWeakRef]:
    """While one of these is held, no other storage has its number."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _storages(getattr(tensor, name))
    elif tensor.is_sparse:
        yield from _storages(tensor._values())
    elif is_plain(tensor) or tensor.is_nested:
        yield StorageWeakRef(tensor.untyped_storage())
