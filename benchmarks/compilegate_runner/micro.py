"""Small programs that each lean on one part of the compiler. They need nothing but torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def add_loop() -> Program:
    """A long unrolled loop: the cost of tracing each operation."""

    def program(x: Tensor, y: Tensor) -> Tensor:
        for step in range(100):
            x = x + y if step % 2 else x * 0.5
        return x

    return program, (torch.randn(64), torch.randn(64))


def list_of_linears() -> Program:
    """Many modules: the cost of guards and parameters."""
    return nn.Sequential(*(nn.Linear(16, 16) for _ in range(20))), (torch.randn(8, 16),)


def views_and_mutation() -> Program:
    """Functionalisation in AOTAutograd."""

    def program(x: Tensor) -> Tensor:
        y = x.clone()
        for row in range(16):
            y[row].mul_(x[row - 1].sin())
        return y

    return program, (torch.randn(16, 8),)


def symint_sum() -> Program:
    """Arithmetic on many symbolic sizes."""

    def program(*parts: Tensor) -> Tensor:
        return torch.cat(parts) * sum(len(part) // 2 for part in parts)

    return program, tuple(torch.randn(size) for size in range(2, 32))


class SmallTransformer(nn.Module):
    """Large enough for DDP to split its gradients into several buckets."""

    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.encoder(x))
