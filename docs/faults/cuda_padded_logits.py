"""A padded matrix product has other strides. Inductor pads if it times that as faster."""

import torch

head = torch.nn.Linear(768, 50257, bias=False).to("cuda", torch.bfloat16)
x = torch.randn(512, 768, device="cuda", dtype=torch.bfloat16)
with torch.no_grad():
    assert torch.compile(head, options={"force_shape_pad": True})(x).stride() == head(x).stride()
