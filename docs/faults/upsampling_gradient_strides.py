"""A convolution's backward pass raises after changes of size, as in diffusers' Upsample2D."""

import torch

layers = torch.nn.Upsample(scale_factor=2.0), torch.nn.Conv2d(32, 32, 3, padding=1)
compiled = torch.compile(torch.nn.Sequential(*layers))
for batch, height, width in ((1, 32, 32), (2, 32, 32), (1, 33, 32), (1, 32, 33), (1, 32, 8)):
    compiled(torch.randn(batch, 32, height, width)).square().sum().backward()
