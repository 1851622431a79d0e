"""An output loses its gradient beside a detached copy of itself. PyTorch's PR 194760."""

import torch


def twice(x):
    y = x.sin()
    return y.detach().clone(), y.clone()


assert torch.compile(twice)(torch.randn(4, requires_grad=True))[1].requires_grad
