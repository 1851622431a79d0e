"""unique_consecutive raises if it is given a negative dimension."""

import torch

torch.compile(lambda x: x.unique_consecutive(dim=-1), fullgraph=True)(torch.randn(5))
