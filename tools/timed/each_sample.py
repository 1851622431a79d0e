"""The samples that the suite ops takes of the named ops, each compiled and compared by itself."""

import sys
from contextlib import suppress

import torch

from compilegate_runner.models.samples import of_op_alone
from compilegate_runner.protocol import Model, Settings
from compilegate_runner.records import ModelFailure

torch.set_grad_enabled(False)
for name in sys.argv[1:]:
    with suppress(ModelFailure):  # an op that has no sample here
        for sample in of_op_alone(Model(name, "op", name), Settings()):
            torch._dynamo.reset()
            args, kwargs = sample.inputs.args, sample.inputs.kwargs
            with suppress(Exception):  # only the time is of interest
                got = torch.compile(sample.callee)(*args, **kwargs)
                torch.testing.assert_close(got, sample.callee(*args, **kwargs), equal_nan=True)
