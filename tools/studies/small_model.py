"""A small model. As a script, it is compiled by hand or through the assertion, and timed."""

import sys
import time

import torch
import torch._dynamo
from torch import nn


def model() -> tuple[nn.Module, tuple[torch.Tensor]]:
    layers = nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64), nn.LayerNorm(64)
    return nn.Sequential(*layers), (torch.randn(8, 16, 64),)


if __name__ == "__main__":
    module, inputs = model()
    started = time.perf_counter()
    if sys.argv[1] == "assertion":
        from compilegate.testing import assert_compiles

        assert_compiles(module, inputs, probes=[])
    else:
        with torch.no_grad():
            torch.compile(module)(*inputs)
    print(time.perf_counter() - started)
