"""logsigmoid gives a transposed input other strides."""

import torch

op, x = torch.nn.functional.logsigmoid, torch.randn(4, 3).T
assert torch.compile(op)(x).stride() == op(x).stride()
