"""In the layout that Inductor picks, cuDNN leaves four pixels out of a weight's gradient."""

import torch

conv = torch.nn.Conv2d(128, 16, 1, device="cuda", dtype=torch.float16)
x = torch.randn(4, 128, 55, 55, device="cuda", dtype=torch.float16)
direction = torch.randn(4, 16, 55, 55, device="cuda", dtype=torch.float16) / 100
right, got = (
    torch.autograd.grad(f(x), conv.weight, direction)[0] for f in (conv, torch.compile(conv))
)
torch.testing.assert_close(got, right, rtol=5e-3, atol=5e-3)
