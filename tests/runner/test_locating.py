"""Recording a model as a program, and finding the op at fault, in this process."""

import faulty
import models
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from compilegate.testing import assert_compiles
from compilegate_runner.judging.trial import Trial
from compilegate_runner.models.cases import subject_of
from compilegate_runner.processes.forks import Ended
from compilegate_runner.protocol import Job, Model, Settings
from compilegate_runner.records import Record, Status
from compilegate_runner.triage import capture, moves
from compilegate_runner.triage.attempt import trial_of
from compilegate_runner.triage.investigation import Investigation
from compilegate_runner.triage.script import Script

MODEL = Model("m", "call", "")
FAILURE = Record("m", Status.PASS).failing(Status.FAIL_ACCURACY, "wrong")


def assorted():
    def forward(x, ids):
        left, right = (1 - x).chunk(2, dim=-1)
        mask = torch.full((4, 4), float("-inf"), dtype=torch.float32)
        mask[ids, 1:] = 0.0
        y = torch.cat([left.T[..., None, :] // 0.3, -(right.T[:, None] ** 2)], 1).relu_()
        return y.sum(1) + mask.exp(), torch.ops.aten.cos.default(2**x).max(1).indices

    return forward, (torch.randn(4, 8), torch.arange(3))


def recorded(factory):
    module, inputs = factory()
    subject = subject_of((module, inputs), "test", has_script=False)
    subject.module.eval()
    trial = Trial(subject, MODEL, Settings(backend="eager", iterations=1))
    return trial, capture.programs_of(trial, FAILURE, capture.switches())[0]


def outputs(trial):
    return [each for each in trial.observe().outputs.values() if torch.is_tensor(each)]


@pytest.mark.parametrize(
    "factory", [assorted, models.conv_net, models.attention, models.strided, models.mutating]
)
def test_a_recorded_program_computes_what_the_model_does(factory):
    trial, program = recorded(factory)
    with trial_of(program, MODEL) as replayed:
        torch.testing.assert_close(outputs(replayed), outputs(trial), rtol=0, atol=0)


@settings(max_examples=25)
@given(st.sets(st.integers(0, 33), min_size=1))
def test_any_part_of_a_program_gives_the_values_that_were_recorded(kept):
    _, program = recorded(models.buried)
    part = program.keeping([program.ops[index] for index in kept])
    with trial_of(part, MODEL) as trial:
        wanted = [part.calls[0][ref].tensor for ref in part.outputs]
        torch.testing.assert_close(outputs(trial), wanted, rtol=0, atol=0)


def test_smaller_tensors_keep_their_layouts():
    _, program = recorded(models.strided)
    smaller = next(moves.smaller(program, (4,)))
    sliced, images = (value.tensor for _, value in smaller.tensors(smaller.calls[0]))
    assert (sliced.shape, sliced.stride()) == ((2, 8), (16, 2))
    assert images.shape[0] == 2 and images.is_contiguous(memory_format=torch.channels_last)


def test_seeded_values_need_no_data_file():
    _, program = recorded(models.mlp)
    assert Script(program).data and not Script(next(moves.seeded(program))).data


@pytest.mark.parametrize(
    ("backend", "training", "op"),
    [
        (faulty.wrong_cumsum, False, "cumsum"),
        (faulty.raising_cumsum, False, "cumsum"),
        (faulty.steep_cumsum, True, "CumsumBackward0, the backward of cumsum,"),
    ],
)
def test_the_assertion_names_the_op_its_module_and_its_line(backend, training, op):
    with pytest.raises(AssertionError) as raised:
        assert_compiles(*models.buried(), backend=backend, training=training, locate=True)
    place = str(raised.value).splitlines()[-1]
    assert f"the first wrong op is {op} in 7 at " in place and place.endswith("y = y.cumsum(1)")


def test_a_probes_failure_is_located_too():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 4))
    with pytest.raises(AssertionError, match="the first wrong op is embedding in 0"):
        assert_compiles(
            model, torch.arange(6), backend=faulty.clamps_indices, locate=True, probes="errors"
        )


def test_the_assertion_leaves_no_trace_records_for_pytest_to_show(caplog):
    assert_compiles(*models.mlp(), backend="eager", probes=[])
    assert not [each for each in caplog.records if each.name == "torch.__trace"]


def test_a_reproducers_outcome_is_its_exception_and_not_a_later_line_of_the_message(tmp_path):
    job = Job(Settings(), (MODEL,), str(tmp_path), triage=str(tmp_path))
    investigation = Investigation(job, FAILURE, forks=None, progress=print)
    output = "Traceback\nAssertionError: expected size 6\nError in op: torch.ops.aten.mm\n"
    investigation._heed_script(Ended(0, (1, output), ""))
    assert investigation.findings.outcome == "AssertionError: expected size 6"
