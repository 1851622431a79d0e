"""as_strided on a column of a computed tensor reads other elements than it does in eager."""

import torch


def window(x):
    return x.flip(-1)[:, 1].as_strided((2, 2), (1, 2))


x = torch.arange(6.0).view(3, 2)
torch.testing.assert_close(torch.compile(window)(x), window(x))
