"""On torch 2.11, the backward pass of narrow raises if its start is a tensor."""

import torch

x = torch.randn(5, 5, requires_grad=True)
narrowed = torch.compile(lambda x, start: x.narrow(1, start, 2) + 1, fullgraph=True)
narrowed(x, torch.tensor(1)).sum().backward()
