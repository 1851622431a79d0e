"""A stock TransformerEncoderLayer raises on a transposed input. PyTorch's issue 196251."""

import torch

layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
with torch.no_grad():
    torch.compile(layer)(torch.randn(6, 2, 32).transpose(0, 1))
