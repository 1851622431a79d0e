"""unique_consecutive of a scalar raises if its counts are asked for."""

import torch

op = torch.compile(torch.unique_consecutive, fullgraph=True)
op(torch.tensor(1.0), return_inverse=True, return_counts=True)
