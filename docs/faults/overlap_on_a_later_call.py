"""Inputs that overlap on a later call go unnoticed, as in torchao. PyTorch's issue 139789."""

import torch


def step(weight, gradient):
    weight.sub_(gradient * 0.5)
    return gradient + 0


compiled = torch.compile(step, dynamic=False)
compiled(torch.ones(4, 32), torch.ones(4, 32))
ours, theirs = (torch.arange(160.0).view(5, 32) for _ in range(2))
compiled(ours[1:], ours[:-1])
step(theirs[1:], theirs[:-1])
torch.testing.assert_close(ours, theirs)
