"""view_copy raises on a transposed tensor, which eager copies."""

import torch

torch.compile(lambda x: torch.view_copy(x.t(), (6,)))(torch.randn(2, 3))
