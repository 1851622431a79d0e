"""The gradient of soft_margin_loss loses all its digits where the margin is large."""

import torch

op = torch.nn.functional.soft_margin_loss
x, target = torch.tensor([20.0], requires_grad=True), torch.ones(1)
got, wanted = (torch.autograd.grad(f(x, target), x) for f in (torch.compile(op), op))
torch.testing.assert_close(got, wanted, rtol=0.01, atol=0)
