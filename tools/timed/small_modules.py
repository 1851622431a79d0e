"""Ten small modules of different kinds, and three ways to check them under pytest."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from compilegate.testing import assert_compiles

_MODULES = {
    "mlp": (lambda: nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)), (8, 64)),
    "conv": (
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        (2, 3, 16, 16),
    ),
    "attention": (lambda: nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (2, 6, 32)),
    "norm": (lambda: nn.Sequential(nn.LayerNorm(48), nn.Linear(48, 10), nn.Softmax(-1)), (4, 48)),
    "pool": (lambda: nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)), (2, 4, 12, 12)),
    "upsample": (lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.SiLU()), (2, 4, 6, 6)),
    "audio": (lambda: nn.Sequential(nn.Conv1d(4, 8, 5), nn.GroupNorm(2, 8)), (2, 4, 40)),
    "gate": (lambda: nn.Sequential(nn.Linear(24, 48), nn.GLU(), nn.RMSNorm(24)), (3, 5, 24)),
    "shuffle": (lambda: nn.Sequential(nn.PixelShuffle(2), nn.PReLU()), (2, 8, 5, 5)),
    "cell": (lambda: nn.GRUCell(12, 20), (7, 12)),
}
Case = tuple[nn.Module, torch.Tensor]


@pytest.fixture(params=_MODULES)
def case(request: pytest.FixtureRequest) -> Case:
    torch.manual_seed(0)
    build, shape = _MODULES[request.param]
    return build().eval(), torch.randn(shape)


def test_by_hand(case: Case) -> None:
    module, x = case
    torch._dynamo.reset()
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(module)(x), module(x))


def test_example_alone(case: Case) -> None:
    assert_compiles(case[0], case[1:], probes=[], training=False)


def test_defaults(case: Case) -> None:
    is_wrong_in_torch = isinstance(case[0], nn.TransformerEncoderLayer)
    with pytest.raises(AssertionError, match="transposed") if is_wrong_in_torch else nullcontext():
        assert_compiles(case[0], case[1:])
