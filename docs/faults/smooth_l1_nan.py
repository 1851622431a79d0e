"""The gradient of smooth_l1_loss is 0 for a NaN, where eager passes the NaN on."""

import torch

op = torch.nn.functional.smooth_l1_loss
x, target = torch.tensor([float("nan"), 1.0], requires_grad=True), torch.zeros(2)
got, wanted = (torch.autograd.grad(f(x, target), x) for f in (torch.compile(op), op))
torch.testing.assert_close(got, wanted, equal_nan=True)
