"""The bound and the judge, called directly."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilegate_runner.compiling import Compiler
from compilegate_runner.evidence import short
from compilegate_runner.judging import exact
from compilegate_runner.judging.batches import other_values, same_inputs
from compilegate_runner.judging.bounds import Bound, relative_floor
from compilegate_runner.judging.eager import Call
from compilegate_runner.judging.judge import Judge
from compilegate_runner.judging.loss import terms_of
from compilegate_runner.judging.trial import Trial
from compilegate_runner.judging.variations import RoundingOtherwise
from compilegate_runner.kernels.keeping import STORE
from compilegate_runner.models import loading
from compilegate_runner.models.functions import as_module
from compilegate_runner.models.subject import Inputs, Subject
from compilegate_runner.protocol import Model, Settings
from compilegate_runner.records import ModelFailure, Record, Status
from compilegate_runner.tasks import accuracy, performance
from planted import faults

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=3)
scales = st.integers(-20, 6).map(lambda power: 10.0**power)
seeds = st.integers(0, 999)


def bound_around(shape, scale, seed):
    generator = torch.Generator().manual_seed(seed)
    exact = scale * (1 + torch.rand(shape, generator=generator, dtype=torch.float64))
    return Bound(exact, exact.float(), relative_floor(torch.float32), gradient=False), exact.float()


def trial_of(function, *args, **settings):
    subject = Subject(as_module(function), Inputs.of(args), 4)
    return Trial(subject, Model("m", "factory", ""), Settings(**settings))


class Calling(Call):
    def __init__(self, function):
        self.function = function

    def __call__(self, module, inputs):
        return self.function(module, inputs)


def ruling(trial, change=lambda output: output):
    judge = Judge(trial)
    return judge.rule(trial.observe(Calling(lambda *call: change(Call()(*call)))))


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_a_large_convolution_in_fp64_takes_one_sample_at_a_time(mode, monkeypatch):
    batches, convolve = [], torch.nn.functional.conv2d

    def noting(x, *args):
        batches.append(len(x))
        return convolve(x, *args)

    trial = trial_of(torch.nn.Conv2d(2, 3, 3), torch.randn(4, 2, 5, 5), mode=mode)
    eager = trial.observe()
    whole = exact.in_fp64(trial, eager)
    monkeypatch.setattr(exact, "_MOST_UNFOLDED", 1000)
    monkeypatch.setattr(torch.nn.functional, "conv2d", noting)
    torch.testing.assert_close(exact.in_fp64(trial, eager), whole, rtol=1e-12, atol=1e-14)
    assert set(batches) == {1}


def too_large_for_fp64(x):
    if x.dtype is torch.float64:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return (4 * x).sin()


@pytest.mark.parametrize(("gain", "status"), [(1.03, Status.PASS), (1.5, Status.FAIL_ACCURACY)])
def test_only_a_timed_run_goes_on_if_fp64_does_not_fit(gain, status):
    x = torch.linspace(-1, 1, 32).view(4, 8).bfloat16()
    timed = trial_of(too_large_for_fp64, x, dtype="bfloat16", task="performance")
    record = ruling(timed, lambda output: output * gain)
    assert record.status is status and "no fp64 reference" in record.notes[0]
    with pytest.raises(ModelFailure, match="the fp64 reference ran out of memory"):
        ruling(trial_of(too_large_for_fp64, x, dtype="bfloat16"), lambda output: output * gain)


@pytest.mark.parametrize(("on_any_values", "status"), [(False, "pass"), (True, "fail_accuracy")])
def test_a_timed_run_looks_again_at_a_gradient_that_rounding_may_have_moved(on_any_values, status):
    x = torch.rand(4, 512, requires_grad=True)

    def backend(graph, example_inputs):
        def run(*args):
            (y,) = graph(*args)
            if y.dtype is torch.float32 and (on_any_values or torch.equal(args[0], x)):
                y.register_hook(lambda gradient: gradient * 1.001)
            return [y]

        return run

    trial = trial_of(torch.sin, x, mode="training", task="performance", repeat=2)
    record = performance.run(trial, Compiler(backend))
    assert record.status == status
    assert len(record.measurements.get("compiled_seconds", ())) == 2 * (status == "pass")


@pytest.mark.parametrize(("task", "tokens"), [("accuracy", 16), ("performance", 64)])
def test_only_a_timed_run_takes_the_longer_sequence(task, tokens, monkeypatch):
    def build(model, batch_size, pretrained):
        ids = torch.zeros(batch_size, model.tokens, dtype=torch.long)
        return Subject(torch.nn.Embedding(4, 4), Inputs.of(ids), batch_size)

    monkeypatch.setattr(loading, "_LIBRARIES", {"transformers": build})
    model = Model("m", "transformers", "", tokens=16, perf_tokens=64)
    subject, _ = loading.load(model, Settings(task=task), None)
    assert subject.inputs.args[0].shape == (4, tokens)


@pytest.mark.parametrize(
    ("function", "cause"), [(torch.sin, "cudagraphs had no effect"), (torch.sin_, "")]
)
def test_no_cuda_graph_is_expected_of_a_model_that_writes_to_its_input(
    function, cause, monkeypatch
):
    monkeypatch.setattr(Settings, "records_cudagraphs", True)  # and the CPU records none
    trial = trial_of(function, torch.rand(4, 8), backend="eager")
    assert accuracy.run(trial, Compiler("eager")).cause == cause


@given(shapes, scales, seeds)
def test_other_rounding_is_within_the_bound_on_any_scale(shape, scale, seed):
    bound, eager = bound_around(shape, scale, seed)
    assert bound.can_fail and bound.excess(eager * (1 + 4e-7)) is None


@given(shapes, scales, seeds)
def test_one_element_a_percent_off_is_over_the_bound_on_any_scale(shape, scale, seed):
    bound, eager = bound_around(shape, scale, seed)
    eager.view(-1)[seed % eager.numel()] *= 1.01
    excess = bound.excess(eager)
    assert excess.error > excess.bound


@given(seeds, st.sampled_from([0.0, 1e-7, 1e-2]), st.sampled_from([0.0, 1e-7, 1e-2]))
def test_the_judge_lists_exactly_the_outputs_that_are_wrong(seed, first, second):
    x = torch.randn(4, 8, generator=torch.Generator().manual_seed(seed))
    trial = trial_of(lambda x: (x.sin(), x.exp()), x)
    record = ruling(trial, lambda out: (out[0] * (1 + first), out[1] * (1 + second)))
    wrong = [f"output[{index}]" for index, error in enumerate((first, second)) if error > 1e-3]
    assert [(each.step, each.tensor) for each in record.causes] == [
        (step, name) for step in (1, 2) for name in wrong
    ]
    assert (record.status is Status.PASS) == (not wrong)
    assert all(each.error > each.bound for each in record.causes)


def test_a_wrong_dtype_does_not_hide_a_wrong_value():
    trial = trial_of(lambda x: (x.sin(), x.exp()), torch.randn(4, 8))
    record = ruling(trial, lambda out: (out[0].double(), out[1] * 2))
    assert [each.kind for each in record.causes] == ["structure"] * 2 + ["value"] * 2


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_whole_numbers_that_are_all_zero_are_no_signal(dtype):
    record = ruling(trial_of(lambda x: (x > 1e9).to(dtype), torch.randn(4, 8)))
    assert record.status is Status.NO_SIGNAL


def test_a_bound_that_nudging_widens_beyond_use_is_no_pass():
    def forward(x, y):  # exact as it stands, and chaotic once x or y moves by a rounding error
        return x.cos(), (1e7 * (x - y) + 1).sin() @ torch.eye(8)

    x = torch.randn(4, 8)
    record = ruling(trial_of(forward, x, x.clone()), lambda out: (out[0], out[1] * 0))
    assert (record.status, record.causes[0].tensor) == (Status.NO_SIGNAL, "output[1]")


@pytest.mark.parametrize(("users", "status"), [(False, Status.PASS), (True, Status.NO_SIGNAL)])
def test_a_loss_that_cancels_blinds_the_check_only_if_it_is_the_users(users, status):
    x = torch.randn(999, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def project(output):
        return sum(terms_of(output, {}).values())

    (direction,) = torch.autograd.grad(project(x), x)
    start = (x - (project(x) - 0.01) * direction / direction.square().sum()).detach()  # loss: 0.01

    def forward(x, y):  # exact as it stands, and a percent off once x or y moves
        return start + 1e4 * (x - y)

    trial = trial_of(forward, x, x.detach().clone(), mode="training")
    trial.subject = replace(trial.subject, loss=project if users else None)
    assert ruling(trial, lambda out: out + 0.02 * direction).status is status


@pytest.mark.parametrize(("error", "status"), [(0, Status.PASS), (1e-8, Status.FAIL_ACCURACY)])
def test_float64_may_round_otherwise_where_a_large_term_absorbs_every_nudge(error, status):
    x = torch.linspace(1, 2, 999, dtype=torch.float64).round()
    trial = trial_of(lambda x: (x * 1.1 + 1e6) - 1e6, x, dtype="float64")
    exact = trial.observe(Calling(lambda module, inputs: inputs.args[0] * 1.1 + error))
    assert Judge(trial).rule(exact).status is status


@pytest.mark.parametrize(("error", "status"), [(1e-7, Status.PASS), (1e-3, Status.FAIL_ACCURACY)])
def test_a_bias_whose_gradient_cancels_rounds_on_the_scale_of_its_weights(error, status):
    layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(4))

    def forward(x):  # the faint layers make the usual gradient tiny
        return layers[0](x) - layers[0](-x) + sum(1e-6 * layer(x) for layer in layers[1:])

    trial = trial_of(forward, torch.randn(4, 8), mode="training")
    seen = trial.observe()
    (cancelled,) = (tensor for tensor in seen.gradients.values() if not tensor.any())
    cancelled += error
    assert Judge(trial).rule(seen).status is status


@pytest.mark.parametrize(("gain", "status"), [(1.1, Status.PASS), (2, Status.FAIL_ACCURACY)])
def test_a_step_may_go_either_way_only_after_a_value_that_was_rounded(gain, status):
    x = 9 * torch.rand(4096, generator=torch.Generator().manual_seed(0))
    x[7] = 3.0 / gain + (gain != 2) * 2e-7
    trial = trial_of(lambda x: (x * gain).floor(), x)
    lower = trial.observe(Calling(lambda _, inputs: (inputs.args[0] * gain - 7e-7).floor()))
    assert Judge(trial).rule(lower).status is status
    next(iter(lower.outputs.values()))[8] += 1
    assert Judge(trial).rule(lower).status is Status.FAIL_ACCURACY


def test_rounding_otherwise_leaves_the_users_tensors_as_they_were():
    x = torch.tensor([0.3, 0.7])
    with RoundingOtherwise(1, +1):
        (moved, _) = trial_of(torch.sin, x).observe().outputs.values()
    assert torch.equal(x, torch.tensor([0.3, 0.7])) and not torch.equal(moved, x.sin())


@pytest.mark.parametrize(("source", "runs"), [("timm", [1, 0, 1, 0]), ("factory", [1, 1, 1, 1])])
def test_configs_share_the_fp64_reference_of_a_built_in_model(
    source, runs, tmp_path, monkeypatch, capsys
):
    def fp64_runs(x, error, status, **settings):
        trial = trial_of(lambda x: print(x.dtype) or x.sin(), x, iterations=1, **settings)
        trial.model = Model("m", source, "")
        judge = Judge(trial)
        trial.seconds = 10
        seen = trial.observe(Calling(lambda *call: Call()(*call) * (1 + error)))
        judge.run_every_reference()
        assert judge.rule(seen).status is status
        return capsys.readouterr().out.count("float64")

    monkeypatch.setenv(STORE, str(tmp_path))
    one, other = torch.rand(2, 4, 8)
    assert runs == [
        fp64_runs(one, 1e-7, Status.PASS),
        fp64_runs(one, 1e-2, Status.FAIL_ACCURACY, freezing=True),
        fp64_runs(other, 1e-2, Status.FAIL_ACCURACY),
        fp64_runs(other, 1e-7, Status.PASS, backend="aot_inductor"),
    ]
    assert any(tmp_path.iterdir()) is (source == "timm")


@pytest.mark.parametrize("trace", [0, 1e-19])
@pytest.mark.parametrize(("error", "is_red"), [(1e-10, False), (1e-5, True)])
def test_gradients_that_all_cancel_in_eager_may_hold_a_rounding_error(error, is_red, trace):
    def cancelling(x):
        return (x - x + 1).detach() + x * (trace if x.dtype is torch.float64 else 0)

    def leaky(module, inputs):
        (x,) = inputs.args
        return module(x) + error * (x - x.detach())

    trial = trial_of(cancelling, torch.rand(4, 8, requires_grad=True), mode="training")
    assert bool(Judge(trial).compare(trial.observe(Calling(leaky))).causes) is is_red


def test_a_float64_kink_is_not_taken_for_rounding():
    x = torch.linspace(0, 2, 999, dtype=torch.float64).round()
    trial = trial_of(lambda x: (x - 1).relu() + x, x, dtype="float64")
    record = ruling(trial, lambda out: out * (1 + 1e-11))
    assert [each.step for each in record.causes] == [1, 2]  # only the first is on the kink


def test_a_float64_curve_does_not_hide_a_wrong_gradient():
    seconds = 1.7e9 + torch.arange(999, dtype=torch.float64)
    gain = torch.ones_like(seconds, requires_grad=True)
    trial = trial_of(
        lambda t, w: (t / 9).sin() * w, seconds, gain, dtype="float64", mode="training"
    )
    record = ruling(trial, lambda out: out + 1e-3 * (out - out.detach()))
    assert record.status is Status.FAIL_ACCURACY


@pytest.mark.parametrize(
    "tensor",
    [
        *(torch.ones(4, 8), torch.zeros(3), torch.arange(5), torch.ones(2, 3, dtype=torch.long)),
        *(torch.tensor(3), torch.ones(3, dtype=torch.bool), torch.ones(2, dtype=torch.cfloat)),
    ],
)
def test_the_second_step_has_other_values_whatever_the_first_had(tensor):
    batch = Inputs.of(tensor.clone())
    assert not same_inputs(batch, other_values(batch)) and torch.equal(batch.args[0], tensor)


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (torch.sum, torch.arange(5)),
        (lambda x: x.argmax(1), torch.randn(4, 8)),
        (lambda x: x.sin() * x, torch.zeros(4, 8)),
        (lambda x: (x > 5).float(), torch.rand(4, 8)),
    ],
)
def test_other_values_are_sought_until_the_steps_differ_and_show_something(function, example):
    trial = trial_of(function, example)
    judge = Judge(trial)
    stale = trial.observe(Calling(lambda *_: function(example)))
    assert judge.rule(stale).status is Status.FAIL_ACCURACY
    assert judge.rule(trial.observe()).status is Status.PASS


def test_steps_that_could_not_differ_are_blind_unless_the_values_do_not_matter():
    def only_ones(x):
        assert (x == 1).all()
        return x.sin()

    assert ruling(trial_of(only_ones, torch.ones(4))).status is Status.NO_SIGNAL
    assert ruling(trial_of(torch.ones_like, torch.randn(4))).status is Status.PASS


def test_compiled_code_that_sides_with_fp64_is_not_at_fault():
    x = torch.full((4,), 300.0, dtype=torch.float16) + torch.arange(4)
    trial = trial_of(lambda x: x * x / x, x, dtype="float16")
    judge = Judge(trial)
    exact = trial.observe(Calling(lambda _, inputs: inputs.args[0].clone()))
    assert judge.compare(exact).status is Status.PASS
    halved = trial.observe(Calling(lambda _, inputs: inputs.args[0] / 2))
    assert judge.compare(halved).status is Status.FAIL_ACCURACY


def test_a_float32_output_that_went_through_16_bits_is_held_to_those():
    trial = trial_of(lambda x: (x.bfloat16().sin().float(), x.cos()), torch.randn(64, 8))
    unrounded = Calling(lambda _, inputs: (inputs.args[0].sin(), inputs.args[0].cos() * 1.002))
    causes = Judge(trial).rule(trial.observe(unrounded)).causes
    assert {cause.path for cause in causes} == {"output[1]"}


def test_an_exception_in_the_judge_says_nothing_of_the_model():
    class OneGraph:
        def described(self):
            return Record("m", Status.PASS)

    trial = trial_of(torch.sin, torch.randn(4, 8))
    broken = replace(trial.observe(), outputs=None)
    with pytest.raises(ModelFailure) as failure:
        accuracy.rule(Judge(trial), broken, OneGraph())
    assert failure.value.status is Status.INFRA_ERROR


def test_an_exception_while_planting_a_fault_is_not_the_models():
    graph = torch.fx.symbolic_trace(lambda x: (x.sin(),))
    with pytest.raises(ModelFailure) as failure:
        faults.Fault(output=lambda tensor: tensor[99]).run(graph, (torch.ones(2),))
    assert failure.value.status is Status.INFRA_ERROR


def test_a_backward_inside_the_forward_is_no_recompile_under_compiled_autograd():
    def forward(x):
        x.sin().sum().backward()
        return x.cos()

    x = torch.randn(4, requires_grad=True)
    trial = trial_of(forward, x, mode="training", backend="eager", compiled_autograd=True)
    assert accuracy.run(trial, Compiler("eager")).counters["recompiles"] == 0


def test_a_new_output_is_never_taken_for_a_number_among_the_inputs():
    trial = trial_of(lambda x, *gains: [x * gain for gain in gains], torch.ones(4), *[0.5] * 50)
    assert not trial.observe().passed_through


def test_a_place_in_a_package_is_named_without_the_folder_that_holds_it(tmp_path):
    (inner := tmp_path / "library" / "layers").mkdir(parents=True)
    for folder in (inner, inner.parent):
        (folder / "__init__.py").touch()
    assert short(str(inner / "norm.py")) == "library/layers/norm.py"
    assert short(str(tmp_path / "script.py")) == str(tmp_path / "script.py")
