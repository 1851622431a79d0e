"""The cause that is made of an exception."""

import pytest
import torch

from compilegate_runner.failures import cause_of


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.view(3), "RuntimeError: shape '[3]' is invalid for input of size 4"),
        (lambda x: x @ x[:3], "RuntimeError: inconsistent tensor size"),
    ],
)
def test_an_op_that_raises_on_fake_tensors_is_reported_with_its_own_error(function, words):
    try:
        raise KeyError("an earlier error, which is at the end of the chain")
    except KeyError:
        with pytest.raises(torch._dynamo.exc.TorchRuntimeError) as raised:
            torch.compile(function, backend="eager")(torch.randn(4))
    assert f"fake tensor call: {words}" in cause_of(raised.value).text
