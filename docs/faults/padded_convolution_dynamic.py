"""Compiling a backward pass raises once all sizes are dynamic, as in kornia's Sobel."""

import torch
from torch.nn import functional

kernels = torch.randn(2, 1, 3, 3)


def edges(x):
    batch, channels, height, width = x.shape
    padded = functional.pad(x.reshape(-1, 1, height, width), [1, 1, 1, 1], "replicate")
    slopes = functional.conv2d(padded, kernels).reshape(batch, channels, 2, height, width)
    return (slopes[:, :, 0] ** 2 + slopes[:, :, 1] ** 2 + 1e-6).sqrt()


torch.compile(edges, dynamic=True)(torch.rand(2, 3, 4, 6, requires_grad=True)).sum().backward()
