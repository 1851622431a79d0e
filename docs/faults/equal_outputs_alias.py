"""Two copies of a tensor become one, as do the cached keys and values of DeepSeek V4."""

import torch


def copies(x):
    y = x + 1
    return y.clone(), y.clone()


keys, values = torch.compile(copies)(torch.zeros(4))
keys.zero_()
torch.testing.assert_close(values, torch.ones(4))
