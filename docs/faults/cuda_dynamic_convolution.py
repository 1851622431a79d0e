"""A dynamic convolution whose output is one pixel, as in SigLIP on an image of one patch."""

import torch

conv = torch.nn.Conv2d(3, 32, 8, stride=8).cuda()
compiled = torch.compile(lambda x: conv(x).flatten(2).transpose(1, 2) + 1)
with torch.no_grad():
    for size in (16, 17, 8):
        x = torch.randn(2, 3, size, size, device="cuda")
        wanted = conv(x).flatten(2).transpose(1, 2) + 1
        torch.testing.assert_close(compiled(x), wanted, rtol=0.01, atol=0.01)
