"""The mean that var_mean gives of an empty tensor is 0, and not NaN. PyTorch's issue 197108."""

import torch

x = torch.empty(0)
torch.testing.assert_close(torch.compile(torch.var_mean)(x), torch.var_mean(x), equal_nan=True)
