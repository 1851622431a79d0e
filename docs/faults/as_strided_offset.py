"""On torch 2.11, as_strided counts its offset from the start of a slice, not of its storage."""

import torch


def window(x):
    return x.as_strided((2,), (1,), storage_offset=0) + 1


x = torch.arange(8.0)[4:]
torch.testing.assert_close(torch.compile(window)(x), window(x))
