"""Models that must keep compiling. Each factory returns (module, inputs)."""

import torch


def tiny() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    layers = torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 4)
    return torch.nn.Sequential(*layers), (torch.randn(8, 16),)
