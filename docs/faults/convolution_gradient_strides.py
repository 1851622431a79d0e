"""A convolution's backward pass raises after changes of size, as in diffusers' Downsample2D."""

import torch

compiled = torch.compile(torch.nn.Conv2d(32, 16, 3, stride=2, padding=1))
for batch, height, width in ((1, 64, 64), (2, 64, 64), (1, 65, 65), (1, 65, 64)):
    compiled(torch.randn(batch, 32, height, width)).square().sum().backward()
