"""A token that is out of range aborts the process, where eager raises. PyTorch's issue 195402."""

import torch

torch.set_num_threads(2)
try:
    torch.compile(torch.nn.Embedding(512, 64))(torch.full((2, 16), 999))
except (IndexError, RuntimeError):
    print("it raised, as eager does")
