"""multi_margin_loss passes on a NaN that eager drops."""

import torch

op = torch.nn.functional.multi_margin_loss
x, target = torch.tensor([[float("nan"), 0.0, 1.0]]), torch.tensor([1])
torch.testing.assert_close(torch.compile(op)(x, target), op(x, target))
