"""Average pooling gets wrong gradients, unless DISABLE_PTXAS_OPT=1 is set."""

import torch


def pooled(x, gate):
    return torch.nn.functional.avg_pool2d(x * gate, 2).square().sum()


x = torch.randn(8, 512, 28, 28, device="cuda", requires_grad=True)
gate = torch.randn(8, 512, 1, 1, device="cuda", requires_grad=True)
right, got = (torch.autograd.grad(f(x, gate), x)[0] for f in (pooled, torch.compile(pooled)))
torch.testing.assert_close(got, right, rtol=1e-3, atol=1e-3)
