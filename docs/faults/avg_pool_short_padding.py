"""The backward pass of avg_pool2d raises if its padding is a tuple of one number."""

import torch

x = torch.randn(2, 3, 9, 9, requires_grad=True)
torch.compile(lambda x: torch.nn.functional.avg_pool2d(x, 3, 1, (1,)).sum())(x).backward()
