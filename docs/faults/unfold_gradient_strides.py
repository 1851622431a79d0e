"""A saved window keeps the stride of an earlier size, as in kornia's JointBilateralBlur."""

import torch


def weighted(x, weights):
    padded = torch.nn.functional.pad(x, (2, 2, 2, 2), "reflect")
    windows = padded.unfold(2, 5, 1).unfold(3, 5, 1).flatten(-2)
    return (windows * weights.exp()).sum(-1)


compiled = torch.compile(weighted, dynamic=True)
for channels in (4, 3):
    x = torch.rand(2, channels, 11, 7, requires_grad=True)
    compiled(x, torch.rand(2, 1, 11, 7, 25, requires_grad=True)).sum().backward()
