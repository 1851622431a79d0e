"""A dynamic size that shrinks to 1 is not broadcast, as in SigLIP on an image of one patch."""

import torch

conv, positions = torch.nn.Conv2d(3, 32, 8, stride=8).cuda(), torch.randn(1, 4, 32, device="cuda")


def embed(x):
    return conv(x).flatten(2).transpose(1, 2) + positions


compiled = torch.compile(embed)
with torch.no_grad():
    for size in (16, 17, 8):
        x = torch.randn(2, 3, size, size, device="cuda")
        torch.testing.assert_close(compiled(x), embed(x), rtol=0.01, atol=0.01)
