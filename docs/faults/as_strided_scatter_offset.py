"""as_strided_scatter counts its offset from the start of a row, and eager from its storage's."""

import torch


def overwrite(x, source):
    return x[1].as_strided_scatter(source, (2,), (1,), storage_offset=0)


inputs = torch.zeros(2, 4), torch.ones(2)
torch.testing.assert_close(torch.compile(overwrite)(*inputs), overwrite(*inputs))
