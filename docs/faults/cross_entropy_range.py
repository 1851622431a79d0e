"""binary_cross_entropy loses its range check. PyTorch's issue 193757 is like it."""

import torch

op = torch.compile(torch.nn.functional.binary_cross_entropy)
try:
    result = op(torch.tensor([2.0]), torch.tensor([1.0]))
except RuntimeError:
    result = None
assert result is None, result
