"""Batch norm gives a transposed input other strides. PyTorch's issue 192668."""

import torch

norm, x = torch.nn.BatchNorm1d(10).eval(), torch.randn(10, 4).T
with torch.no_grad():
    assert torch.compile(norm)(x).stride() == norm(x).stride()
