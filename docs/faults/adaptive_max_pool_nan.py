"""Adaptive max pooling gives other indices for a window that has a NaN."""

import torch

pool = torch.nn.AdaptiveMaxPool2d(2, return_indices=True)
x = torch.arange(25.0).view(1, 5, 5)
x[0, 2, 2] = float("nan")
torch.testing.assert_close(torch.compile(pool)(x), pool(x), equal_nan=True)
