"""Watching the backward passes that a user's own code makes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..tensors import dense
from .observation import Key, Observation

NORM = "norm"


def noting_norms(
    seen: Observation, weights: Callable[[], Iterable[Tensor]]
) -> AbstractContextManager[object]:
    """Clipping would hide a wrong scale, so the norm is noted before any can happen."""
    run_backward = vars(torch.autograd)["_engine_run_backward"]
    depth = 0

    def noted(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1  # checkpointing makes passes within a pass
        try:
            result = run_backward(*args, **kwargs)
        finally:
            depth -= 1
        if kwargs.get("accumulate_grad") and not depth:
            number = 1 + sum(key.kind == NORM for key in seen.gradients)
            key = Key(NORM, "the norm of all gradients", when=f"after backward pass {number}")
            seen.gradients[key] = _norm(weights())
        return result

    return mock.patch.object(torch.autograd, "_engine_run_backward", torch.compiler.disable(noted))


def _norm(weights: Iterable[Tensor]) -> Tensor:
    made = (weight.grad for weight in weights if weight.is_leaf and weight.grad is not None)
    norms = [dense(gradient).double().norm().cpu() for gradient in made]
    return torch.stack(norms or [torch.zeros((), device="cpu")]).double().square().sum().sqrt()
