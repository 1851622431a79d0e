"""Under autocast, bilinear upsampling gives float16, where eager gives float32."""

import torch


def upsampled(x):
    return torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)


x = torch.randn(1, 4, 8, 8, device="cuda").half().requires_grad_()
with torch.autocast("cuda"):
    assert torch.compile(upsampled)(x).dtype == upsampled(x).dtype
