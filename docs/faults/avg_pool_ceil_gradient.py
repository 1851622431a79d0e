"""Average pooling with ceil_mode and padding gets a wrong gradient. PyTorch's issue 198119."""

import torch


def pooled(x):
    return torch.nn.functional.avg_pool1d(x, 6, 3, 2, ceil_mode=True).sum()


x = torch.randn(1, 3, 9, requires_grad=True)
torch.testing.assert_close(*(torch.autograd.grad(f(x), x) for f in (torch.compile(pooled), pooled)))
