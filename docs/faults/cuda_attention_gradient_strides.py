"""The backward pass of memory-efficient attention raises on transposed inputs."""

import torch


def attend(q, k, v):
    unused = [None] * 5
    return torch.ops.aten._efficient_attention_forward(q, k, v, *unused, 0.0, 0, True)[0]


inputs = [torch.randn(4, 4, length, 8, device="cuda") for length in (11, 32, 32)]
torch.compile(attend)(*(x.transpose(1, 2).requires_grad_() for x in inputs)).sum().backward()
