"""grid_sample gives a number for a coordinate that is NaN, where eager gives NaN."""

import torch

op = torch.nn.functional.grid_sample
x, grid = torch.rand(1, 1, 3, 3), torch.tensor([[[[float("nan"), 0.0]]]])
got, wanted = (f(x, grid, align_corners=False) for f in (torch.compile(op), op))
torch.testing.assert_close(got, wanted, equal_nan=True)
