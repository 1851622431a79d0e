"""Each probe and kind of script, through the assertion."""

import copy
import gc
import random
import weakref
from dataclasses import replace

import faulty
import models
import pytest
import torch
from torch import nn

from compilegate import UsageError
from compilegate.testing import assert_compiles
from compilegate_runner.assertion.checks import Check, checks_of
from compilegate_runner.compiling import Compiler
from compilegate_runner.judging import patience
from compilegate_runner.judging.trial import Trial
from compilegate_runner.models.cases import subject_of
from compilegate_runner.models.subject import Inputs
from compilegate_runner.probes import lab
from compilegate_runner.probes.blocks import Block, called_blocks, groups_of
from compilegate_runner.probes.running import run_probes
from compilegate_runner.protocol import PROBES, Model, Settings
from compilegate_runner.records import Cause, Record, Status
from planted import faults


def rows():
    return torch.randn(4, 8)


def decay(state, update):
    state.mul_(0.9)
    return state + update


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = ""  # which no torch makes dynamic

    def forward(self, x):
        self.calls += "|"
        return x * len(self.calls)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.spare = nn.Linear(8, 2), nn.Linear(8, 2)

    def forward(self, x):
        return self.main(x), self.spare(x)


def failure(*arguments, **keywords):
    with pytest.raises(AssertionError) as raised:
        assert_compiles(*arguments, **keywords)
    return str(raised.value)


def record_of(model, args, probes, backend="eager", training=False):
    """In this process, where a backend can be watched."""
    subject = subject_of((model, args), "test", has_script=False)
    row = Model("m", "call", "", probes=probes, thorough=probes, fixed_batch=True)
    (check,) = checks_of(Check(subject, row, Settings(backend="eager"), backend), training)
    return check.run()


@pytest.mark.parametrize(
    ("probe", "model", "args", "backend", "said"),
    [
        ("metadata", torch.sin, [rows()], faulty.relaid_outputs, "fail_metadata: .*strides"),
        ("metadata", torch.t, [rows()], faulty.copied_outputs, "fail_aliasing: .*input 0"),
        ("sizes", torch.sin, [rows()], faulty.odd_sizes, "dimension 0 from 4 to 5"),
        ("layouts", torch.sin, [rows()], faulty.strided_inputs, "input 0 transposed"),
        ("values", torch.sin, [rows()], faulty.no_nan, "with one NaN"),
        ("scalars", torch.mul, [rows(), 0.5], faulty.first_number_only, "from 0.5 to"),
        ("overlap", decay, [rows(), rows()], faulty.apart_in_memory, "in the same memory"),
        ("errors", nn.Embedding(10, 4), [torch.arange(6)], faulty.clamps_indices, "lost_error"),
        ("steps", Counting(), [rows()], "eager", "fell_back: .*calls"),
    ],
)
def test_a_fault_that_the_example_hides_is_found_by_its_probe(probe, model, args, backend, said):
    assert_compiles(model, args, backend=backend, probes=[], training=False)
    with pytest.raises(AssertionError, match=said) as raised:
        assert_compiles(model, args, backend=backend, probes=probe, training=False)
    assert f"probe {probe}" in str(raised.value)


def test_dropout_is_on_only_in_its_probe():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
    how = {"backend": faulty.dropout_forgotten, "training": True}
    assert_compiles(model, rows(), probes=[], **how)
    assert "probe dropout" in failure(model, rows(), probes="dropout", **how)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("factory", [models.conv_net, models.tokens, models.keywords])
def test_a_sound_backend_passes_every_probe(factory, training):
    record = record_of(*factory(), PROBES, training=training)
    assert record.status is Status.PASS, record.causes
    assert [probe.name for probe in record.probes] == list(PROBES)


def test_a_probe_with_nothing_to_try_is_no_pass_and_refused_variants_are_counted():
    record = record_of(nn.Linear(8, 2), (rows(),), ("sizes", "scalars"))
    sizes, scalars = record.probes
    assert scalars.status is Status.NOT_APPLICABLE
    assert sizes.measurements == {"tried": 2, "dropped": 3}


def test_probes_that_need_no_new_graph_compile_none():
    graphs = []

    def counting(graph, example_inputs):
        graphs.append(graph)
        return graph

    record_of(*models.mlp(), ("metadata", "steps", "values"), counting)
    assert len(graphs) == 1


def test_a_norm_of_equal_values_may_amplify_rounding():
    def other_mean(graph, example_inputs):
        def run(x):
            centred = x - x.mean(1, keepdim=True) * (1 + 1e-7)
            return [centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt() + 0.01]

        return run

    def norm(x):
        return nn.functional.layer_norm(x, (8,)) + 0.01

    assert record_of(norm, (torch.randn(4, 8),), ("values",), other_mean).status is Status.PASS


def test_float64_may_lose_digits_to_cancellation_but_not_fall_to_float32():
    def cancelling(x):
        return (x * 1e6 + x) * 0.1 - x * 1e5

    def computing(function):
        return lambda graph, inputs: lambda x: [function(x)]

    x = torch.linspace(1, 2, 999, dtype=torch.float64)
    assert_compiles(cancelling, x, backend=computing(lambda x: x * 0.1), probes=[], training=False)
    with pytest.raises(AssertionError, match="fail_accuracy"):
        narrowed = computing(lambda x: (x.float() * 0.1).double())
        assert_compiles(cancelling, x, backend=narrowed, probes=[])


@pytest.mark.parametrize(
    ("on_any_values", "in_float64", "status", "widths"),
    [(False, 0, "pass", 3), (False, 1e-4, "fail_accuracy", 3), (True, 0, "fail_accuracy", 1)],
)
def test_a_gradient_just_over_its_bound_is_judged_on_other_values_and_in_more_bits(
    on_any_values, in_float64, status, widths
):
    errors = {torch.bfloat16: 0.05, torch.float32: 3e-5, torch.float64: in_float64}
    judged = set()

    def backend(graph, example_inputs):
        def run(*args):
            (y,) = graph(*args)
            if len(y) == 5 and y.requires_grad and (on_any_values or (y == 2).all()):
                judged.add(y.dtype)
                y.register_hook(lambda gradient: gradient * (1 + errors[y.dtype]))
            return [y]

        return run

    x = torch.ones(4, 512, dtype=torch.bfloat16, requires_grad=True)
    subject = subject_of((lambda x: x * 2, (x,)), "test", has_script=False)
    model = Model("m", "call", "", probes=("sizes",))
    trial = Trial(subject, model, Settings(mode="training", dtype="bfloat16"))
    assert run_probes(trial, Record("m", Status.PASS), Compiler(backend)).status == status
    assert len(judged) == widths


def test_more_bits_need_settle_only_the_tensors_that_were_in_doubt():
    def backend(graph, example_inputs):
        def run(*args):
            outputs = graph(*args)
            if (args[0] == 0).all():
                is_wide = outputs[0].dtype is torch.float64
                outputs[is_wide].register_hook(lambda slope: slope * (1.5 if is_wide else 1.00003))
            return outputs

        return run

    def with_chaos(x, y):
        return x * 2, (y * 1e17).sin() / 1e17

    inputs = [torch.rand(4, 512, requires_grad=True) for _ in "xy"]
    assert record_of(with_chaos, inputs, ("values",), backend, True).probes[0].cause == ""


def test_a_variant_on_which_eager_never_ends_is_dropped(monkeypatch):
    def grown(x):
        while x.abs().max() < 1:
            x = x * 2
        return x.sin()

    monkeypatch.setattr(patience, "_LEAST_SECONDS", 1)
    monkeypatch.setattr(patience, "_TIMES_THE_EXAMPLE", 0)
    record = record_of(grown, (rows(),), ("values",))
    assert record.status is Status.PASS and record.probes[0].measurements["dropped"]


def test_draws_that_inductor_could_swap_get_the_numbers_of_eager():
    def noisy(x):
        used_last, used_first = torch.rand(4, 8), torch.rand(64, 4, 8).sum(0)
        return (used_first * x).sin() @ x.T @ x + used_last

    assert_compiles(noisy, rows(), probes=[])


@pytest.mark.parametrize("shift", [0, 1e-4])
def test_a_running_mean_of_centred_values_rounds_on_the_scale_of_their_spread(shift):
    def off_by(error):
        def backend(graph, example_inputs):
            def run(*args):
                outputs = graph(*args)
                mean, _ = (each for each in args if each.shape == (8,))
                mean.data.add_(error)
                return outputs

            return run

        return backend

    x = torch.randn(1, 8, 4096, generator=torch.Generator().manual_seed(0))
    model = nn.Sequential(nn.LayerNorm(4096), nn.BatchNorm1d(8, affine=False))
    nn.init.constant_(model[0].bias, shift)
    passed, failed = (record_of(model, (x,), (), off_by(each), True) for each in (1e-7, 1e-5))
    assert passed.cause == "" and "running_mean" in failed.cause


def test_an_output_that_is_zero_in_exact_arithmetic_holds_only_noise():
    def centred(x):
        return x.sin(), (x - x.mean(1, keepdim=True)).mean(1)

    def scaling(factor):
        return lambda graph, inputs: lambda x: (x.sin(), centred(x)[1] * factor)

    x = torch.randn(256, 64)
    assert record_of(centred, (x,), (), scaling(20)).status is Status.PASS
    assert record_of(centred, (x,), (), scaling(2000)).status is Status.FAIL_ACCURACY


def test_a_step_function_gets_no_such_allowance():
    def rounds_down(graph, example_inputs):
        return lambda x: [(x - 1e-6).floor()]

    causes = record_of(torch.floor, (rows(),), ("values",), rounds_down).causes
    assert "input 0 rounded to halves" in [cause.variant for cause in causes]


def adamw(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(rows()).square().sum().backward()
        optimizer.step()


def test_gradients_scaled_under_adamw_do_not_pass():
    how = {"script": adamw, "training": True}
    assert_compiles(nn.Linear(8, 2), backend="aot_eager", **how)
    subject = replace(subject_of((nn.Linear(8, 2), ()), "test", has_script=False), script=adamw)
    record = Check(subject, Model("m", "call", ""), Settings(), faulty.steep_gradients).run()
    wrong = [cause.tensor for cause in record.causes]
    assert "before optimizer step 1, gradient of weight" in wrong
    assert "optimizer 1's exp_avg of weight" in wrong


def test_clipping_does_not_hide_scaled_gradients():
    def clipped(model):
        model(rows()).square().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        torch.optim.AdamW(model.parameters()).step()

    assert_compiles(nn.Linear(8, 2), script=clipped, backend="aot_eager")
    said = failure(nn.Linear(8, 2), script=clipped, backend=faulty.steep_gradients)
    assert "after backward pass 1, the norm of all gradients" in said


def test_a_script_that_falls_back_to_eager_fails_with_no_probe():
    def many_calls(model):
        return [model(rows()) for _ in range(12)]

    assert "fell_back" in failure(Counting(), script=many_calls, backend="eager", probes=[])


def test_a_script_tells_no_gradient_from_zeros():
    def one_head(model):
        model(rows())[0].sum().backward()

    said = failure(TwoHeads(), script=one_head, training=True, backend=faulty.zeros_for_none)
    assert "gradient of spare.weight: is a tensor, but None in eager" in said


def test_a_script_compares_each_call_and_is_not_charged_for_its_own_breaks():
    def twice(model):
        first = model(rows())
        print(first.sum().item())
        model(rows())

    assert_compiles(nn.Linear(8, 2), script=twice, backend="eager", max_graph_breaks=0)
    said = failure(nn.Linear(8, 2), script=twice, backend=faults.stale_inputs)
    assert "step 2: output" in said and "step 1" not in said


def test_a_budget_names_the_line():
    said = failure(*models.broken_graph(), backend="eager", probes=[], max_graph_breaks=0)
    assert "torch._dynamo.graph_break()" in said


@pytest.mark.skipif(torch.__version__ < "2.7", reason="torch 2.6 does not abort")
def test_an_index_out_of_range_in_a_parallel_loop_fails_one_test():
    with torch._inductor.config.patch({"cpp.threads": 2}):
        tokens = torch.arange(32).view(2, 16)
        said = failure(nn.Embedding(512, 64), tokens, probes=["errors"], training=False)
    assert "crashed: probe errors, input 0 with one 1e+06: killed by SIGABRT" in said


def test_the_process_is_left_as_it_was():
    model, (x,) = models.conv_net()
    graphs = []
    theirs = torch.compile(lambda x: x.cos(), backend=lambda graph, _: graphs.append(1) or graph)
    theirs(x)

    def state():
        tensors = [x, torch.get_rng_state(), *model.state_dict().values()]
        settings = (torch._inductor.config.fallback_random, torch.backends.cudnn.deterministic)
        modes = (model.training, model.dropout.p, model.head.weight.grad, x.requires_grad)
        return copy.deepcopy([[each.tolist() for each in tensors], settings, modes])

    before, drawn = state(), random.getstate()
    assert_compiles(model, x, backend="aot_eager", training=True, probes="values,sizes")
    theirs(x)
    assert (state(), random.getstate(), graphs) == (before, drawn, [1])


@pytest.mark.parametrize(
    ("keywords", "said"), [({"probes": "size"}, "'sizes'"), ({"backend": "eagre"}, "'eager'")]
)
def test_a_misspelt_argument_gets_the_nearest_word(keywords, said):
    with pytest.raises(UsageError, match=said):
        assert_compiles(torch.sin, rows(), **keywords)


def test_layers_sees_what_the_whole_model_hides_and_names_the_layer():
    torch.manual_seed(0)
    model, (x,) = models.buried()
    model, x = model.bfloat16(), x.bfloat16()
    backend = faults.one_layer_scaled(model[3].linear.weight.detach().clone(), 0.03)
    assert_compiles(model, x, backend=backend, probes=[], training=False)
    said = failure(model, x, backend=backend, training=False)
    assert "also in" not in said and "the output of layer 3.linear" in said


def test_layers_names_a_wrong_gradient_in_its_block():
    subject = subject_of(models.buried(), "test", has_script=False)
    row = Model("m", "call", "", probes=("layers",), thorough=("layers",))
    trial = Trial(subject, row, Settings(backend="eager", mode="training"))
    (probe,) = run_probes(trial, Record("m", Status.PASS), Compiler(faulty.steep_cumsum)).probes
    assert {cause.place for cause in probe.causes} == {"7.linear", "7"}


class Kinked(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Hardswish())


def layers_in_amp(blocks, backend):
    torch.manual_seed(0)
    model = nn.Sequential(*(Kinked() for _ in range(blocks)))
    subject = subject_of((model, (torch.randn(16, 32),)), "test", has_script=False)
    settings = Settings(mode="training", dtype="amp")
    trial = Trial(subject, Model("m", "call", "", probes=("layers",)), settings)
    return run_probes(trial, Record("m", Status.PASS), Compiler(backend)).probes[0]


def test_layers_passes_a_block_whose_value_rounds_onto_a_kink():
    probe = layers_in_amp(18, "inductor")
    assert (probe.status, probe.measurements["tried"]) == (Status.PASS, 18), probe.causes


def test_layers_fails_a_gradient_that_is_wrong_on_any_values_in_16_bits_alone():
    def backend(graph, inputs):
        def run(*args):
            gain = 0.03 * torch.is_autocast_enabled("cpu")
            return graph(*(x + gain * (x - x.detach()) if x.requires_grad else x for x in args))

        return run

    probe = layers_in_amp(2, backend)
    assert {(c.variant, c.role) for c in probe.causes} == {(f"block {n}", "gradient") for n in "01"}


def test_what_only_a_cycle_holds_is_freed_before_a_large_model_is_probed(monkeypatch):
    monkeypatch.setattr(lab, "_MANY_ELEMENTS", 64)
    subject = subject_of((nn.Linear(8, 8), (rows(),)), "test", has_script=False)
    trial = Trial(subject, Model("m", "call", "", probes=("layers",)), Settings())
    earlier = rows()
    earlier.cycle, left = earlier, weakref.ref(earlier)
    gc.collect()  # which makes it old, so that no collection of young objects frees it
    del earlier
    run_probes(trial, Record("m", Status.PASS), Compiler("eager"))
    assert left() is None


class Widening(nn.Module):
    def forward(self, x):
        return x.float() / 3


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(("gain", "status"), [(1, Status.PASS), (1.03, Status.FAIL_ACCURACY)])
def test_layers_judges_the_values_between_layers_and_not_their_dtype(gain, status, mode):
    def backend(graph, inputs):
        for node in graph.graph.find_nodes(op="call_method", target="float"):
            node.target, node.args = "mul", (*node.args, gain)
        graph.recompile()
        return graph

    model = nn.Sequential(Widening(), nn.Linear(8, 8), Widening(), nn.Linear(8, 8), Widening())
    subject = subject_of((model, (rows().bfloat16(),)), "test", has_script=False)
    settings = Settings(dtype="amp", mode=mode)
    trial = Trial(subject, Model("m", "call", "", probes=("layers",)), settings)
    (probe,) = run_probes(trial, Record("m", Status.PASS), Compiler(backend)).probes
    assert (probe.status, probe.measurements["tried"]) == (status, 1), probe.causes


class Looped(nn.Module):
    def __init__(self, turns):
        super().__init__()
        self.norm, self.turns = nn.LayerNorm(8), turns
        self.shared = nn.Sequential(nn.Linear(8, 8), nn.Tanh())

    def forward(self, x):
        for _ in range(self.turns):
            x = self.shared(x)
        return self.norm(self.norm(x))


@pytest.mark.parametrize(("turns", "paths"), [(1, [""]), (12, ["shared", "norm"])])
def test_a_block_that_is_called_again_and_again_is_tried_once(turns, paths):
    subject = subject_of((Looped(turns), (rows(),)), "test", has_script=False)
    trial = Trial(subject, Model("m", "call", ""), Settings())
    assert [block.path for block in called_blocks(trial, subject.inputs)] == paths


class OwnParameters(nn.Linear):
    def parameters(self):
        return [self.weight]


def test_layers_tries_a_module_that_lists_its_parameters_itself():
    record = record_of(OwnParameters(8, 8), (rows(),), ("layers",), "eager")
    assert (record.status, record.probes[0].measurements["tried"]) == (Status.PASS, 1)


def test_layers_tries_lazy_layers_and_leaves_them_lazy():
    model = nn.Sequential(*(nn.Sequential(nn.LazyLinear(size), nn.Tanh()) for size in (4, 5)))
    record = record_of(model, (rows(),), ("layers",), "eager")
    assert (record.status, record.probes[0].measurements["tried"]) == (Status.PASS, 2)
    assert isinstance(model[0][0], nn.LazyLinear)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)

    def forward(self, x, branch):
        return x + branch(self.norm(x))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.linear = Residual(), Residual(), nn.Linear(8, 8)

    def forward(self, x):
        return self.second(self.first(x, self.linear), lambda y: y.tanh())


@pytest.mark.parametrize(("backend", "tried"), [("eager", 3), ("export", 1)])
def test_layers_drops_a_block_that_cannot_be_exported_by_itself(backend, tried):
    subject = subject_of((Branches(), (rows(),)), "test", has_script=False)
    row = Model("m", "call", "", probes=("layers",), thorough=("layers",))
    trial = Trial(subject, row, Settings(backend=backend))
    (probe,) = run_probes(trial, Record("m", Status.PASS), Compiler(backend)).probes
    assert (probe.status, probe.measurements["tried"]) == (Status.PASS, tried), probe.causes


def test_layers_fails_a_block_that_is_exported_and_then_raises(monkeypatch):
    def broken(*args, **kwargs):
        raise RuntimeError("a kernel is missing")

    monkeypatch.setattr(torch.export.ExportedProgram, "module", lambda _: broken)
    subject = subject_of((Branches(), (rows(),)), "test", has_script=False)
    row = Model("m", "call", "", probes=("layers",), thorough=("layers",))
    trial = Trial(subject, row, Settings(backend="export"))
    (probe,) = run_probes(trial, Record("m", Status.PASS), Compiler("export")).probes
    assert probe.status is Status.FAIL_TO_RUN and "a kernel is missing" in probe.cause


def widening(*extra):
    blocks = [nn.Sequential(nn.Linear(size, size + 1), nn.Tanh()) for size in range(8, 14)]
    return nn.Sequential(*blocks, *extra).bfloat16(), (rows().bfloat16(),)


def graphs_of_layers(model, args):
    graphs = []
    subject = subject_of((model, args), "test", has_script=False)
    row = Model("m", "call", "", probes=("layers",))
    trial = Trial(subject, row, Settings(backend="eager", dtype="bfloat16"))
    compiler = Compiler(lambda graph, _: graphs.append(graph) or graph)
    (probe,) = run_probes(trial, Record("m", Status.PASS), compiler).probes
    assert (probe.status, probe.measurements["tried"]) == (Status.PASS, len(model))
    return graphs


def test_unlike_blocks_share_one_compile_and_a_fault_is_still_put_in_its_own():
    model, args = widening()
    assert len(graphs_of_layers(model, args)) == 1
    backend = faults.one_layer_scaled(model[4][0].weight.detach().clone(), 0.03)
    said = failure(model, args, backend=backend, probes="layers", training=False)
    assert "the output of layer 4.0" in said


def test_a_group_is_at_most_half_as_large_as_the_largest_block():
    sizes = [8 * 10**7, 3 * 10**7, 10**7, 10**7, 10**7]
    blocks = [Block(str(at), nn.Tanh(), Inputs.of(()), size) for at, size in enumerate(sizes)]
    groups = [[block.path for block in group] for group in groups_of(blocks, share_graphs=False)]
    assert groups == [["0"], ["1", "2"], ["3", "4"]]


def test_groups_of_repeated_blocks_share_their_graph_too():
    pairs = [nn.Sequential(nn.Linear(*sizes), nn.Tanh()) for sizes in [(8, 4), (4, 8)] * 3]
    assert len(graphs_of_layers(nn.Sequential(*pairs).bfloat16(), (rows().bfloat16(),))) == 1


class Breaking(nn.Tanh):
    def forward(self, x):
        torch._dynamo.graph_break()
        return x


def test_a_break_in_one_block_costs_no_other_its_graph():
    graphs = graphs_of_layers(*widening(nn.Sequential(nn.Linear(14, 2), Breaking())))
    whole = [graph for graph in graphs if "tanh" in graph.code and "linear" in graph.code]
    assert len(whole) == 6


def test_repeated_blocks_share_their_compiled_code():
    graphs = []
    record = record_of(*models.buried(), ("layers",), lambda graph, _: graphs.append(1) or graph)
    assert record.probes[0].measurements["tried"] == 11
    assert len(graphs) == 3  # the whole model, the ten alike, and the odd one


@pytest.mark.parametrize("private", [False, True])
def test_a_failed_guard_gives_away_no_value_of_a_private_tensor(private):
    def scaled(x):
        return x * x[0].item()

    subject = subject_of((scaled, (torch.tensor([4711, 5, 6]),)), "test", has_script=False)
    settings = Settings(backend="eager", private=private)
    subject = replace(subject, more_inputs=(Inputs.of(torch.tensor([4, 5, 6])),))
    guards = Check(subject, Model("m", "call", ""), settings, "eager").run().failed_guards
    assert guards and any("4711" in guard.reason for guard in guards) is not private


def test_a_second_look_asks_the_cpu_only_about_batches_that_eager_has_not_taken():
    def backend(graph, inputs):
        return lambda *args: [y + 0.5 * (y - y.detach()) for y in graph(*args)]

    def asked_after(error):
        """How far the gradients are over their bound decides whether like values are tried."""
        asked = []
        one = lab.Lab(trial, Compiler(backend), None, lambda _: None)
        one._on_the_cpu, one.accepts = trial, lambda batch: asked.append(batch) or True
        cause = Cause("it is off", role="gradient", error=error, bound=1.0)
        assert one.reconsider(Record("m", Status.FAIL_ACCURACY, (cause,))).causes
        assert one.described(), "nothing was compared again"
        return asked

    subject = subject_of((nn.Linear(8, 8).half(), rows().half()), "test", has_script=False)
    trial = Trial(subject, Model("m", "call", ""), Settings(mode="training", dtype="float16"))
    assert asked_after(100.0) == []
    like_values, own = asked_after(2.0), subject.inputs.args[0]
    assert like_values and not any(each.args[0].equal(own) for each in like_values)
