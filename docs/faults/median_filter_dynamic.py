"""Compiling a backward pass raises once all sizes are dynamic, as in kornia's MedianBlur."""

import torch

shifts = torch.eye(9).view(9, 1, 3, 3)


def smoothed(x):
    batch, channels, height, width = x.shape
    windows = torch.nn.functional.conv2d(x.reshape(-1, 1, height, width), shifts, padding=1)
    return windows.view(batch, channels, 9, height, width).median(2).values


torch.compile(smoothed, dynamic=True)(torch.rand(2, 3, 4, 6, requires_grad=True)).sum().backward()
