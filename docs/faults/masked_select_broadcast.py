"""masked_select raises if its mask is larger than its input."""

import torch

x, mask = torch.randn(10), torch.ones(10, 10, dtype=torch.bool)
torch.compile(lambda: x.masked_select(mask), backend="eager", fullgraph=True)()
