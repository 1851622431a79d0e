"""In bfloat16, the gradient of the largest of a softmax is NaN."""

import torch


def largest(x):
    return x.softmax(-1).amax(-1).sum()


torch.manual_seed(0)
x = torch.randn(2, 2, 2, 2).bfloat16().to(memory_format=torch.channels_last).requires_grad_()
compiled = torch.compile(largest, dynamic=True)
got, wanted = (torch.autograd.grad(run(x), x)[0] for run in (compiled, largest))
torch.testing.assert_close(got, wanted, rtol=0, atol=0.1)
