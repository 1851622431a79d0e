"""With dynamic shapes, this op refuses one number for its window, which eager takes for two."""

import torch


def gradient(y, x, size, indices):
    backward = torch.ops.aten.max_pool2d_with_indices_backward.default
    return backward(y, x, size, (3, 3), (0, 0), (1, 1), False, indices)


x = torch.randn(1, 2, 6, 6)
y, indices = torch.nn.functional.max_pool2d(x, 3, return_indices=True)
wanted = gradient(y, x, 3, indices)
torch.testing.assert_close(torch.compile(gradient, dynamic=True)(y, x, 3, indices), wanted)
