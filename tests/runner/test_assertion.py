"""The assertion's default verdict: what it compares, what it is not fooled by, and what it says."""

import argparse
import collections
import contextvars
import dataclasses
import functools
import importlib
import io
import itertools
import operator
import os
import queue
import re
import subprocess
import sys
import time
import types
import weakref
from decimal import Decimal
from pathlib import Path
from unittest import mock

import faulty
import numpy
import pytest
import torch
from torch import nn

from compilegate import UsageError
from compilegate.testing import assert_compiles
from compilegate_runner import pickling
from compilegate_runner.assertion import additions, isolation, shared
from compilegate_runner.assertion.checks import Check, checks_of
from compilegate_runner.assertion.fingerprints import fingerprint_of
from compilegate_runner.compiling import Compiler
from compilegate_runner.judging.trial import Trial
from compilegate_runner.models.cases import subject_of
from compilegate_runner.protocol import Model, Settings
from compilegate_runner.records import Status
from compilegate_runner.tasks import accuracy

TABLES = {}
TABLE = None
REGISTERED = set()
MEANS = numpy.ones(8, "float32")
CONTEXT = contextvars.ContextVar("table")
NORM = nn.BatchNorm1d(8)
SHIFT = torch.randn(8, requires_grad=True)


def rows():
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


def failure(*arguments, **keywords):
    with pytest.raises(AssertionError) as raised:
        assert_compiles(*arguments, **{"probes": [], **keywords})
    return str(raised.value)


def checked(model, args=None, backend="eager", *, probes=(), script=None, **row):
    """In this process, which is quicker than a fork, and shows any damage to the model."""
    subject = subject_of((model, rows() if args is None else args), "test", has_script=False)
    asked = Check(
        dataclasses.replace(subject, script=script),
        Model("m", "call", "", probes=probes, fixed_batch=True, **row),
        Settings(backend="eager"),
        backend,
    )
    records = [check.run(in_the_users_process=True) for check in checks_of(asked, None)]
    left_out = (Status.NOT_APPLICABLE, Status.EAGER_1ST_RUN_FAIL)
    records = [record for record in records if record.status not in left_out]
    return next((record for record in records if record.causes), records[-1])


def only_the_fault_is_red(model, backend, said, args=None):
    assert checked(model, args).status is Status.PASS
    assert re.search(said, checked(model, args, backend).cause)


class Keeping(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.keep, self.held = keep, {"all": [torch.zeros(4, 8)]}

    def forward(self, x):
        self.keep(self, torch.sin(x))
        return x + 1


def in_a_dict(x):
    if "table" not in TABLES:
        TABLES["table"] = torch.sin(x.new_ones(8))
    return x + TABLES["table"]


def in_a_global(x):
    global TABLE  # noqa: PLW0603
    if TABLE is None:
        TABLE = torch.sin(x.new_ones(8))
    return x + TABLE


class InAClass(nn.Module):
    table = None

    def forward(self, x):
        if InAClass.table is None:
            InAClass.table = torch.sin(x.new_ones(8))
        return x + InAClass.table


def in_a_namespace(space):
    def lookup(x):
        if space.table is None:
            space.table = torch.sin(x.new_ones(8))
        return x + space.table

    return lookup


class Holding(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.space = space

    def forward(self, x):
        if self.space.table is None:
            self.space.table = torch.sin(x.new_ones(8))
        return x + self.space.table


def by_its_name(x):
    if globals()["TABLE"] is None:
        globals()["TABLE"] = torch.sin(x.new_ones(8))
    return x + globals()["TABLE"]


def in_a_context(x):
    if CONTEXT.get(None) is None:
        CONTEXT.set(torch.sin(x.new_ones(8)))
    return x + CONTEXT.get()


def in_a_closure():
    cache = []

    def lookup(x):
        if not cache:
            cache.append(torch.sin(x.new_ones(8)))
        return x + cache[0]

    return lookup


@pytest.mark.parametrize(
    "model",
    [
        in_a_dict,
        in_a_global,
        InAClass(),
        in_a_closure(),
        lambda x: in_a_dict(x) * 2,
        in_a_namespace(argparse.Namespace(table=None)),
        in_a_namespace(type("Space", (), {"table": None})),
        Holding(type("Space", (), {"table": None})),
        by_its_name,
        in_a_context,
    ],
)
def test_eager_fills_no_cache_for_the_compiled_side(model):
    only_the_fault_is_red(model, faulty.wrong_sin, "output")
    assert (TABLES, TABLE, InAClass.table) == ({}, None, None)


@pytest.mark.parametrize(
    "keep",
    [
        lambda self, y: self.held["all"].append(y),
        lambda self, y: self.held["all"][0].copy_(y.detach()),
        lambda self, y: TABLES.update(last=y),
    ],
)
def test_a_tensor_that_a_call_changes_is_compared_wherever_it_is_kept(keep):
    model = Keeping(keep)
    only_the_fault_is_red(model, faulty.wrong_sin, r"held\['all'\]|TABLES\['last'\]")
    assert len(model.held["all"]) == 1 and not model.held["all"][0].any() and not TABLES


class Log:
    def __init__(self):
        self.entries = []


@pytest.mark.parametrize(
    ("hold", "keep"),
    [
        (lambda log: log.entries.append, lambda held, y: held(y)),
        (weakref.ref, lambda held, y: held().entries.append(y)),
        (weakref.proxy, lambda held, y: held.entries.append(y)),
        (lambda log: queue.Queue(), lambda held, y: held.put(y)),
        (lambda log: collections.ChainMap({}), lambda held, y: held.update(last=y)),
    ],
)
def test_so_is_one_that_is_kept_at_one_remove(hold, keep):
    held = hold(log := Log())
    model = Keeping(lambda _, y: keep(held, y))
    model.held["gone"] = weakref.proxy(Log())
    only_the_fault_is_red(model, faulty.wrong_sin, "held")
    assert not log.entries


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(1)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.last = x.sin()
        self.total += x.sum(0)
        return self.last + self.total


@pytest.mark.filterwarnings("ignore")  # torch warns of the side effects
@pytest.mark.parametrize(("backend", "compared"), [("export", ["total"]), ("aot_inductor", [])])
def test_an_exported_program_need_not_change_the_module_that_it_came_from(backend, compared):
    subject = subject_of((Remembering(), rows()), "test", has_script=False)
    trial = Trial(subject, Model("m", "call", "", probes=("steps",)), Settings(backend=backend))
    assert [key.path for key in trial.observe().state] == compared
    record = accuracy.run(trial, Compiler(backend))
    assert (record.status, record.probes[0].status) == (Status.PASS, Status.PASS)


def test_a_global_array_may_be_used_beside_a_class_of_another_module():
    def shifted(x):
        return x.sin() + torch.from_numpy(MEANS) if faulty.os else x

    assert_compiles(shifted, (rows(),), backend="eager", probes=[], training=False)


@dataclasses.dataclass
class Derived:
    given: torch.Tensor

    def __post_init__(self):
        self.derived = torch.sin(self.given)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: Derived(x + 1),
        lambda x: (x + 1, functools.partial(torch.add, torch.sin(x))),
        lambda x: torch.sin(x).to(torch.float8_e4m3fn),
        lambda x: torch.nested.as_nested_tensor([torch.sin(x), x[:2] + 1], layout=torch.jagged),
    ],
)
def test_every_tensor_of_an_output_is_compared(model):
    only_the_fault_is_red(model, faulty.wrong_sin, "step 1: output")


def test_an_output_that_cannot_be_seen_into_is_no_pass():
    record = checked(lambda x: (x + 1, torch.compiler.disable(lambda: (row for row in x))()))
    assert record.status is Status.NO_SIGNAL and "generator" in record.cause


def test_the_gradient_of_whatever_requires_one_is_compared():
    net, shift = nn.Linear(8, 8), torch.randn(8, requires_grad=True)
    only_the_fault_is_red(lambda x: net(x) + torch.tanh(shift), faulty.cut_tanh, "gradient.*shift")
    only_the_fault_is_red(lambda x: net(x) + torch.tanh(SHIFT), faulty.cut_tanh, "gradient.*SHIFT")
    only_the_fault_is_red(lambda x: x + torch.tanh(x), faulty.cut_tanh, "gradient of input 0")
    assert shift.grad is SHIFT.grad is net.weight.grad is None


def test_an_input_that_is_changed_in_place_still_has_its_gradient_compared():
    only_the_fault_is_red(lambda x: x.relu_() + torch.tanh(x), faulty.cut_tanh, "of input 0")


def test_an_input_keeps_what_a_model_may_ask_of_it():
    def model(x, weight, mode):
        is_as_given = mode is sentinel and isinstance(weight, nn.Parameter) and x.tag
        return torch.sin(x) if is_as_given else x + 1

    x, sentinel = rows(), object()
    x.tag = True
    only_the_fault_is_red(model, faulty.wrong_sin, "output", (x, nn.Parameter(rows()), sentinel))


def test_gradients_and_hooks_that_the_model_came_with_are_lent_too():
    weight = nn.Parameter(torch.ones(8))
    weight.grad = torch.rand(8)
    assert "output" in checked(lambda x: x + torch.sin(weight.grad), None, faulty.wrong_sin).cause
    hooks, counter = [], itertools.count(1)

    @torch.compiler.disable
    def hook_once():
        hooks[:] = hooks or [weight.register_hook(lambda gradient: gradient * 2)]
        return next(counter)

    assert checked(lambda x: x * hook_once() * weight).status is Status.PASS
    assert not weight._backward_hooks and next(counter) == 1


def test_a_scripts_arguments_are_compared():
    def writing(x, out):
        out.copy_(torch.sin(x))
        return x + torch.tanh(x)

    def script(model):
        model(rows().requires_grad_(), torch.zeros(4, 8)).sum().backward()

    assert checked(writing, (), script=script).status is Status.PASS
    assert "step 1: input 1" in checked(writing, (), faulty.wrong_sin, script=script).cause
    record = checked(writing, (), faulty.cut_tanh, script=script)
    assert "gradient of input 0" in str(record.causes)


def test_whole_numbers_and_meta_tensors_can_be_outputs():
    assert checked(lambda x: int(x.sin().argmax()) + 1).status is Status.PASS
    assert checked(lambda x: (x.sin(), torch.empty(3, device="meta"))).status is Status.PASS


def test_a_known_failure_of_the_example_does_not_turn_the_probes_off():
    def backend(graph, inputs):
        run = faulty.slightly_large(graph, inputs)
        return lambda x: run(x) if x.any() else faulty.cannot_compile(graph, inputs)

    how = {"probes": "values", "training": False}
    known = re.search(r"known='(.*)'", failure(torch.cos, rows(), backend=backend, **how))[1]
    assert_compiles(torch.cos, rows(), backend=faulty.slightly_large, known=known, **how)
    assert "no lowering" in failure(torch.cos, rows(), backend=backend, known=known, **how)


def test_training_false_is_inference_alone():
    def model(x):
        return x + torch.tanh(x)

    assert_compiles(model, rows(), backend=faulty.cut_tanh, training=False, probes=[])
    assert "gradient of input 0" in failure(model, rows(), backend=faulty.cut_tanh)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_a_whole_training_step_can_be_the_subject(kind):
    net = nn.Linear(8, 8)
    optimizer, before = kind(net.parameters(), lr=0.1), net.weight.tolist()

    def step(x):
        optimizer.zero_grad()
        loss = (torch.tanh(net(x)) + net.bias).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    only_the_fault_is_red(step, faulty.cut_tanh, ".")
    assert net.weight.tolist() == before and not optimizer.state and net.weight.grad is None


def test_a_pass_prints_no_traceback_and_a_failure_no_endless_one(capfd):
    def step(x):
        (x * SHIFT).sin().sum().backward()

    def talkative(graph, inputs):
        raise RuntimeError("a warning\n" * 5000)

    assert_compiles(step, rows(), backend="eager", probes=[])
    assert "Traceback" not in capfd.readouterr().err
    with pytest.raises(AssertionError, match="a warning"):
        assert_compiles(torch.sin, rows(), backend=talkative, training=False)
    assert 1 < capfd.readouterr().err.count("a warning") < 500


def test_a_model_is_left_as_it_was_however_it_is_reached():
    norm, lazy = nn.BatchNorm1d(8), nn.LazyLinear(8)
    assert checked(lambda x: lazy(NORM(norm(x))), probes=("values",)).status is Status.PASS
    for layer in (norm, NORM):
        assert not layer.running_mean.any() and not layer.num_batches_tracked
    assert lazy.has_uninitialized_params()


def test_a_global_that_says_that_something_is_set_up_stays_set():
    def model(x):
        REGISTERED.add("an op")
        return x.sin()

    assert checked(model).status is Status.PASS and REGISTERED


class Modal(nn.Module):
    def forward(self, x):
        return torch.sin(x) if self.training else x + 1


def test_the_callers_mode_is_kept_and_so_is_a_scripts():
    assert checked(Modal().eval(), backend=faulty.wrong_sin).status is Status.PASS
    assert checked(Modal(), backend=faulty.wrong_sin).status is Status.FAIL_ACCURACY
    how = {"script": lambda model: model(rows()), "training": False, "backend": faulty.wrong_sin}
    assert "fail_accuracy" in failure(Modal(), **how)


def test_the_callers_inference_mode_is_kept():
    @torch.compiler.disable
    def insist():
        assert torch.is_inference_mode_enabled()

    with torch.inference_mode():
        net = nn.Linear(8, 8)
        assert_compiles(lambda x: (insist(), net(x)), rows(), backend="eager", probes=[])


def compiled_block():
    block = Modal()
    block.compile(backend=faulty.wrong_sin)
    return nn.Sequential(block)


@pytest.mark.parametrize(
    "make",
    [
        compiled_block,
        lambda: torch.compile(Modal(), backend=faulty.wrong_sin),
        lambda: nn.Sequential(torch.compile(Modal(), backend=faulty.wrong_sin)),
        lambda: torch.compile(lambda x: torch.sin(x), backend=faulty.wrong_sin),
    ],
)
def test_a_model_that_compiles_itself_also_runs_as_it_stands(make):
    assert "fail_accuracy" in failure(make(), rows(), backend="eager", training=None)


def test_a_script_runs_a_model_as_it_stands_too():
    said = failure(compiled_block(), script=lambda model: model(rows()), backend="eager")
    assert "as it compiles itself" in said


def test_cond_still_has_a_reference():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x * SHIFT, lambda x: x + SHIFT, (x,))

    assert checked(model).status is Status.PASS


def test_nothing_replaces_the_backend_in_silence(monkeypatch):
    monkeypatch.setenv("TORCH_BISECT_BACKEND", "eager")
    monkeypatch.setattr("torch._inductor.compiler_bisector.get_env_val", os.environ.get)
    config, name = torch._dynamo.config, "debug_backend_override"
    override = {name: ">=0:eager"} if hasattr(config, name) else {}
    with torch.compiler.set_stance(force_backend="eager"), config.patch(override):
        assert checked(Modal(), backend=faulty.wrong_sin).status is Status.FAIL_ACCURACY
    with torch._dynamo.config.patch(suppress_errors=True):
        assert checked(Modal(), backend=faulty.cannot_compile).status is Status.FAIL_TO_RUN


def test_an_error_that_the_model_itself_suppresses_is_red():
    @torch.compiler.disable
    def suppress():
        torch._dynamo.config.suppress_errors = True

    def second_fails(graph, inputs):
        return faulty.cannot_compile(graph, inputs) if "cos" in graph.code else graph

    record = checked(lambda x: (x.sin(), suppress(), x.cos()), backend=second_fails)
    assert record.status is Status.NO_GRAPH and "suppress_errors" in record.cause


def test_a_mode_that_the_backend_ignores_is_no_pass():
    said = failure(Modal(), rows(), backend="eager", mode="max-autotune", training=True)
    assert "no_signal: the mode had no effect" in said


def test_no_tolerance_means_equal_bits():
    assert checked(Modal(), tolerance=0).status is Status.PASS
    assert checked(Modal(), backend=faulty.last_bit).status is Status.PASS
    assert checked(Modal(), backend=faulty.last_bit, tolerance=0).status is Status.FAIL_ACCURACY


def test_a_float32_region_under_autocast_is_held_to_float32():
    net = nn.Linear(8, 8)

    def model(x):
        with torch.autocast("cpu", enabled=False):
            exact = torch.sin(x)
        return net(x), exact

    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        record = checked(model, backend=faulty.slightly_large)
    assert {cause.path for cause in record.causes} == {"output[1]"}


def noisy(x):
    print(end="")
    return x + 1


def branching(x):
    if x.sum() > -99:
        x = x + 1
    if x.sum() > -98:
        x = x + 2
    return x.cos()


def looping(x):
    for _ in range(3):
        x = noisy(x.sin())
    return x


@pytest.mark.parametrize(
    ("model", "breaks"),
    [(lambda x: (lambda y: noisy(y.sin()))(x), 1), (branching, 2), (looping, 1), (Modal(), 0)],
)
def test_one_graph_break_is_one(model, breaks):
    record = checked(model)
    assert record.counters["breaks"] == len(record.breaks) == breaks


class Talkative:
    @property
    def scale(self):
        print(end="")
        return 2

    def __getitem__(self, x):
        return noisy(x)

    def __add__(self, x):
        return noisy(x)


def guarded(x, _):
    try:
        return noisy(x)
    except KeyError:
        return x


@pytest.mark.parametrize(
    "use", [lambda x, it: x * it.scale, lambda x, it: it[x], lambda x, it: x * (it + 1), guarded]
)
def test_a_break_that_is_not_behind_a_plain_call_is_one_too_and_at_its_cause(use):
    talkative = Talkative()

    def model(x):
        y = x.sin().cos()
        return use(y, talkative).exp()

    def direct(x):
        y = x.sin().cos()
        return y * talkative.scale

    for subject in (model, direct):
        (site,) = checked(subject).breaks
        assert site.code == 'print(end="")' and "builtin" in site.reason


def test_a_graph_that_the_backend_gives_up_on_is_one_break_at_its_cause():
    @torch.library.custom_op("compilegate_tests::scaled", mutates_args=())
    def scaled(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return x * gain

    def backward(context, gradient):
        is_small = context.saved_tensors[0].item() < 1
        return gradient * (0.5 if is_small else 2), None

    scaled.register_fake(lambda x, _: torch.empty_like(x))
    scaled.register_autograd(
        backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1])
    )
    weight, gain = torch.ones(8, requires_grad=True), torch.tensor(2.0)

    def inner(x):
        return scaled(x * weight, gain).cos()

    (site,) = checked(lambda x: inner(x.sin()).exp(), backend="aot_eager").breaks
    assert site.code.startswith("is_small = ") and "Backend compiler" in site.reason


def test_recompiles_are_counted_under_fullgraph():
    def script(model):
        return [model(rows(), "a" * length) for length in (1, 2, 3)]

    how = {"script": script, "backend": "eager", "fullgraph": True, "max_recompiles": 1}
    assert "2 recompiles" in failure(lambda x, word: x * len(word), **how)


def test_a_script_and_an_example_each_have_their_own_counts():
    def model(x, quiet=True):
        return x.sin() if quiet else noisy(x.sin())

    with torch.no_grad():
        record = checked(model, script=lambda model: model(rows(), quiet=False))
    assert [part.counters["breaks"] for part in (record, *record.probes)] == [0, 1]


def test_strides_nan_and_lost_errors_fail_only_when_asked_for():
    for backend in (faulty.relaid_outputs, faulty.no_nan):
        assert_compiles(torch.sin, rows(), backend=backend, training=False, probes="-sizes")
    assert "fail_aliasing" in failure(
        torch.t, rows(), backend=faulty.copied_outputs, probes="default"
    )


@pytest.mark.parametrize(
    ("shapes", "wrong"),
    [
        ([(3, 3)], [(4, 3)]),
        ([(2, 5, 8)], [(1, 1, 8)]),
        ([(5,), (5,)], [(5,), (6,)]),
        ([(2,)] * 8 + [(3,)], [(2,)] * 8 + [(4,)]),
    ],
)
def test_sizes_change_apart_and_together_in_every_input(shapes, wrong):
    def model(*inputs):
        assert inputs[0].dim() < 3 or inputs[0].shape[-1] == 8
        return [x.sin() for x in inputs]

    with torch.no_grad():
        inputs = [torch.randn(shape) for shape in shapes]
        record = checked(model, inputs, faulty.wrong_at(wrong), probes=("sizes",))
    assert record.status is Status.FAIL_ACCURACY


def test_sixteen_bits_are_tried_also_beside_float32_weights():
    said = failure(lambda x: x * SHIFT, rows(), backend=faulty.no_halves, probes="dtypes")
    assert "in bfloat16" in said and "3 other variants" in said


def lenient(x, times=1):
    """Its checks are lost when it is compiled."""
    if not torch.compiler.is_compiling():
        assert x.numel() and x.is_floating_point() and times > 0
    return x.sin() * times


def test_errors_tries_an_empty_dimension_a_negative_number_and_integers():
    (probe,) = checked_errors(lenient, "eager").probes
    assert probe.status is Status.LOST_ERROR
    for said in ("from 8 to 0", "from 2 to -2", "as int64"):
        assert any(said in cause.variant for cause in probe.causes)


def test_a_compilers_crash_is_not_taken_for_eagers_refusal():
    (probe,) = checked_errors(lenient, faulty.compiles_floats_only).probes
    assert [c.status for c in probe.causes if "int64" in c.variant] == [Status.FAIL_TO_RUN]
    assert checked_errors(lambda x, k: x.topk(k).values, "aot_eager").status is Status.PASS


def checked_errors(model, backend):
    subject = subject_of((model, (rows(), 2)), "test", has_script=False)
    return Check(subject, Model("m", "call", "", probes=("errors",)), Settings(), backend).run()


@pytest.mark.parametrize("backend", [faulty.timid_own_dropout, faulty.steady_own_dropout])
def test_the_compilers_own_random_numbers_must_have_eagers_moments(backend):
    model, x = nn.Dropout(0.5), torch.rand(16, 16)
    assert checked(model, x, backend, probes=("dropout",)).status is Status.PASS
    assert "probe random" in checked(model, x, backend, probes=("random",)).cause


def test_inductors_own_random_numbers_pass():
    with torch.no_grad():
        (probe,) = checked(nn.Dropout(0.5), backend="inductor", probes=("random",)).probes
    assert probe.status is Status.PASS


@pytest.mark.parametrize(("gain", "status"), [(1e7, Status.PASS), (1e17, Status.NO_SIGNAL)])
def test_a_variant_that_rounding_decides_is_judged_in_more_bits_or_is_red(gain, status):
    def model(x):  # ill-conditioned only where its values are equal
        gaps = x - x.flip(1)
        return gain * gaps * (gaps.abs() < 1e-4) + gaps + 0.01

    def backend(graph, inputs):
        return lambda x: graph(
            x * (1 + torch.finfo(x.dtype).eps * (torch.arange(8) % 2).to(x.dtype))
        )

    with torch.no_grad():
        record = checked(model, rows().abs() + torch.arange(8) * 9, backend, probes=("values",))
    assert record.status is status, record.causes


@pytest.mark.parametrize(
    ("error", "status"),
    [(lambda eps: 300 * eps, Status.PASS), (lambda _: 3.6e-5, Status.FAIL_ACCURACY)],
    ids=["rounding", "a fault"],
)
def test_a_variants_gradient_just_over_its_bound_is_settled_in_more_bits(error, status):
    def backend(graph, inputs):
        def run(x):
            share = error(torch.finfo(x.dtype).eps / (1 + (x.dtype is torch.float64) * 9))
            return [y + share * (y - y.detach()) * (not x.any()) for y in graph(x)]

        return run

    assert checked(torch.exp, backend=backend, probes=("values",)).status is status


@pytest.mark.parametrize(("backend", "said"), [(os.abort, "SIGABRT"), (time.sleep, "within 3 s")])
def test_a_crash_or_a_hang_fails_one_test(backend, said):
    def stopping(graph, inputs):
        return lambda *_: backend() if backend is os.abort else backend(99)

    assert said in failure(Modal(), rows(), backend=stopping, timeout=3 if "3" in said else 99)


@pytest.fixture
def _an_accelerator(monkeypatch):
    monkeypatch.setattr(isolation, "_ACCELERATORS", ("cpu",))


@pytest.mark.usefixtures("_an_accelerator")
def test_a_model_is_sent_to_a_fresh_interpreter_where_there_is_an_accelerator(monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", torch.ones(8))  # which an import would not give
    how = {"backend": faulty.aborts_on_zeros, "probes": "values", "training": False}
    assert "all zeros: killed by SIGABRT" in failure(lambda x: x.sin() * TABLE, rows(), **how)


class Switched(nn.Linear):
    fused = False

    def forward(self, x):
        if self.fused:
            return torch.sin(super().forward(x))
        return super().forward(x).sin()


def difference_in_a_copy(model, tmp_path, undo=lambda: None):
    """``undo`` takes back what a fresh interpreter would lack."""
    subject = subject_of((model, rows()), "test", has_script=False)
    check = Check(subject, Model("m", "call", ""), Settings(mode="training"), "eager")
    fingerprint = fingerprint_of(check)
    pickling.save(check, tmp_path / "check")
    undo()
    copy = torch.load(tmp_path / "check", weights_only=False)
    return fingerprint.difference_in(fingerprint_of(copy))


def test_a_copy_that_takes_another_path_to_the_same_result_is_not_faithful(monkeypatch, tmp_path):
    assert not difference_in_a_copy(Switched(8, 8), tmp_path)
    monkeypatch.setattr(Switched, "fused", True)
    assert "does not run line" in difference_in_a_copy(Switched(8, 8), tmp_path, monkeypatch.undo)


def test_a_switch_and_a_registry_are_given_to_the_copy(monkeypatch):
    net = Switched(8, 8)
    subject = subject_of((lambda x: net(x) * TABLES["gain"], rows()), "test", has_script=False)
    monkeypatch.setattr(Switched, "fused", True)
    monkeypatch.setitem(TABLES, "gain", 2)
    fingerprint = fingerprint_of(Check(subject, Model("m", "call", ""), Settings(), "eager"))
    Switched.fused, TABLES["gain"] = False, 3
    shared.put_in_place(fingerprint.shared)
    assert (Switched.fused, TABLES) == (True, {"gain": 2})


def test_a_copy_of_a_step_that_has_lost_a_compile_or_a_hook_is_not_faithful(tmp_path):
    net = nn.Sequential(nn.Linear(8, 8))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def step(x):
        (loss := net(x).square().mean()).backward()
        optimizer.step()
        return loss

    assert not difference_in_a_copy(step, tmp_path)
    with net[0].weight.register_hook(torch.neg):
        assert "another" in difference_in_a_copy(step, tmp_path)
    with optimizer.register_step_post_hook(lambda *_: None):
        assert "does not run line" in difference_in_a_copy(step, tmp_path)
    net[0].compile()
    assert "compiles other parts" in difference_in_a_copy(step, tmp_path)


@pytest.mark.usefixtures("_an_accelerator")
def test_a_block_that_compiles_itself_is_not_sent_without_its_compile():
    with torch.no_grad():
        assert "as it compiles itself" in failure(compiled_block(), rows(), backend="eager")


@pytest.mark.usefixtures("_an_accelerator")
def test_an_op_whose_fake_kernel_a_test_has_registered_is_not_red(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_ops.py").write_text(
        "import torch\n"
        "@torch.library.custom_op('own::twice', mutates_args=())\n"
        "def twice(x: torch.Tensor) -> torch.Tensor: return 2 * x\n"
        "def model(x): return twice(x)"
    )
    own = importlib.import_module("own_ops")
    own.twice.register_fake(torch.empty_like)
    assert_compiles(own.model, rows(), backend="eager", probes=[], training=False, fullgraph=True)


@pytest.mark.usefixtures("_an_accelerator")
def test_shared_memory_and_what_torch_was_told_are_sent(monkeypatch, capsys):
    @torch.compiler.allow_in_graph
    def opaque(x):
        torch._dynamo.graph_break()
        return x.sin()

    def insisting(graph, inputs):
        first, second = (one.untyped_storage() for one in inputs if torch.is_tensor(one))
        assert first.data_ptr() == second.data_ptr() and torch.compiler.config.job_id == "ours"
        return graph

    monkeypatch.setattr(sys, "path", [*sys.path, Path.cwd()])
    how = {"backend": insisting, "probes": [], "training": False, "max_graph_breaks": 0}
    with torch.compiler.config.patch(job_id="ours"):
        assert_compiles(lambda x, y: opaque(x.cos()) + y, rows().chunk(2), **how)
    assert "in this process" not in capsys.readouterr().err


@pytest.mark.usefixtures("_an_accelerator")
def test_what_an_import_adds_to_inductor_is_added_where_the_model_is_sent(
    monkeypatch, tmp_path, capsys
):
    lowerings = importlib.import_module("torch._inductor.lowering").lowerings
    sine = torch.ops.aten.sin.default
    monkeypatch.setitem(lowerings, sine, lowerings[sine])
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_lowerings.py").write_text(
        "from torch._inductor.lowering import aten, lowerings, register_lowering\n"
        "register_lowering(aten.sin.default)(lambda x: lowerings[aten.cos.default](x))"
    )
    importlib.import_module("own_lowerings")
    assert "fail_accuracy" in failure(torch.sin, rows(), training=False)
    assert "in this process" not in capsys.readouterr().err


def test_an_addition_to_inductor_that_no_import_makes_is_refused():
    patterns = importlib.import_module("torch._inductor.pattern_matcher")
    passes = importlib.import_module("torch._inductor.fx_passes.post_grad").pass_patterns
    own = patterns.PatternMatcherPass()
    sine = patterns.CallFunction(torch.ops.aten.sin.default, patterns.Arg())
    patterns.register_graph_pattern(sine, pass_dict=own)(lambda match, x: None)
    passes.append(own)
    added = additions.additions()
    passes.remove(own)
    with pytest.raises(RuntimeError, match=r"has been given .*lambda"):
        additions.repeat(added)
    additions.repeat(additions.additions())


@pytest.mark.parametrize("lowering", [functools.partial(rows), mock.Mock(), Modal().forward])
def test_any_callable_counts_as_an_addition_to_inductor(lowering):
    lowerings = importlib.import_module("torch._inductor.lowering").lowerings
    before = set(additions.additions())
    with mock.patch.dict(lowerings, {torch.ops.aten.sin.default: lowering}):
        assert set(additions.additions()) > before


def test_a_probes_crash_keeps_what_its_earlier_variants_found():
    def backend(graph, inputs):
        run = faulty.wrong_on_zeros(graph, inputs)
        return lambda x: os.abort() if x.any() and (x == x[0, 0]).all() else run(x)

    said = failure(torch.cos, rows(), backend=backend, probes="values", training=False)
    assert "all zeros: step 1: output" in said and "all alike: killed by SIGABRT" in said


@pytest.mark.parametrize("calls", [6, 17])
def test_a_failure_that_comes_with_the_number_of_calls_blames_no_other_probe(calls):
    def wearing(graph, inputs):
        count = itertools.count(1)
        return lambda *args: [y * (1 + (next(count) >= calls)) for y in graph(*args)]

    with torch.no_grad():
        record = checked(torch.cos, backend=wearing, probes=("steps", "values", "layouts"))
    assert [probe.name for probe in record.probes if probe.causes] == ["steps"]


def test_one_cause_is_reported_once_with_values_and_can_be_excused_until_it_changes():
    def model(x):
        return x.cos(), x.cos() + 1

    how = {"probes": "values", "training": False}
    said = failure(model, rows(), backend=faulty.wrong_on_zeros, **how)
    assert said.count("fail_accuracy:") == 1 and "1 other tensor and 1 other variant" in said
    assert re.search(r"at \[\d, \d\]: compiled 2, eager 1", said)
    known = re.search(r"known='(.*)'", said)[1]
    assert_compiles(model, rows(), backend=faulty.wrong_on_zeros, known=known, **how)
    assert "is gone" in failure(model, rows(), backend="eager", known=[known], **how)
    smaller = re.sub(r"[^ ]+ times", "99 times", known)
    assert "worse" in failure(model, rows(), backend=faulty.wrong_on_zeros, known=smaller, **how)


def test_a_failure_says_which_side_has_the_nan():
    assert "only eager has NaN" in checked(torch.log, backend=faulty.no_nan).cause


@pytest.mark.parametrize(
    "wrong",
    [
        *({"training": "yes"}, {"dynamic": 1}, {"max_graph_breaks": -1}, {"tolerance": "1%"}),
        *({"script": 3}, {"probes": None}, {"probes": "-size"}, {"known": "strides"}),
        *({"mode": "fast"}, {"options": {"no_such": 1}}, {"kwargs": [1]}, {"timeout": 0}),
        {"args": (torch.ones(2), 1, 2, 3), "backend": "eager"},
        {"loss": lambda output: output.loss, "backend": "eager", "probes": []},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_wrong_argument_is_a_usage_error(wrong):
    with pytest.raises(UsageError):
        assert_compiles(torch.sin, **{"args": rows(), **wrong})


def test_gradients_are_compared_where_autograd_would_not_survive_a_fork(tmp_path):
    (script := tmp_path / "user.py").write_text(
        "import faulty, torch\n"
        "from compilegate.testing import assert_compiles\n"
        "x = torch.randn(4, requires_grad=True)\n"
        "torch.compile(torch.sin, backend='eager')(x).sum().backward()\n"
        "model = lambda x: x + torch.tanh(x)\n"
        "assert_compiles(model, x, backend=faulty.cut_tanh, training=True, probes=[])\n"
    )
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert "fail_accuracy: step 1: gradient of input 0" in done.stderr


def test_a_probes_own_recompiles_are_no_error_where_the_user_forbids_them():
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_compiles(torch.nn.Tanh(), (rows(),), backend="eager", probes=["sizes"])
        assert torch._dynamo.config.error_on_recompile


def last_output(change):
    return faulty.wrapping(lambda outputs, _: [*outputs[:-1], change(outputs[-1])])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_mask_of_the_lowest_number_hides_nothing_and_is_no_rounding_error(dtype):
    def masked(x):
        scores = (x * 3.3 + 1.7).sin()
        return x.cos(), scores.masked_fill(x < 0, torch.finfo(x.dtype).min)

    def additive(x):
        return x.cos(), torch.zeros_like(x).masked_fill(x < 0, torch.finfo(x.dtype).min)

    x, negated = rows().to(dtype), last_output(lambda y: y.where(y < -1, -y))
    rounded = last_output(lambda y: y.where(y < -1, y * (1 + torch.finfo(dtype).eps)))
    assert checked(masked, x, rounded).status is Status.PASS
    assert checked(masked, x, negated).status is Status.FAIL_ACCURACY
    assert checked(additive, x, last_output(torch.zeros_like)).status is Status.FAIL_ACCURACY


def test_a_mask_under_autocast_hides_nothing():
    def masked(x):
        scores = x @ x.T
        return x.cos(), scores.masked_fill(scores < 0, torch.finfo(scores.dtype).min)

    with torch.autocast("cpu", torch.float16):
        only_the_fault_is_red(masked, last_output(lambda y: y.where(y < -1, -y)), r"output\[1\]")


def test_the_reference_keeps_the_epsilon_that_the_model_asks_for():
    def logarithm(x):
        return x.cos(), x.clamp(min=torch.finfo(x.dtype).eps).log()

    only_the_fault_is_red(logarithm, last_output(lambda y: y * 1.5), r"output\[1\]")


def test_whole_numbers_may_be_more_exact_than_eagers_but_not_rounded_another_way():
    def quantised(x, rounding=torch.round):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return rounding(x / scale).clamp(-127, 127).to(torch.int8)

    x = torch.randn(128, 512, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert_compiles(quantised, x, probes=[])
    truncating = lambda graph, inputs: lambda x: [quantised(x.float(), torch.trunc)]  # noqa: E731
    assert checked(quantised, x, truncating).status is Status.FAIL_ACCURACY


def test_an_output_without_a_derivative_leaves_the_others_gradients_checked():
    linear = nn.Linear(8, 8)

    def with_bins(x):
        return (y := linear(x)).sin(), y // 0.5

    only_the_fault_is_red(with_bins, faulty.steep_gradients, "gradient of")


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.expert, self.spoils = nn.Linear(8, 4), nn.Linear(8, 8), False

    def forward(self, x):
        self.balance = self.router(x).softmax(-1).cumsum(0).square().mean()
        self.spoilt = self.router(x).sigmoid().mul_(2) if self.spoils else None
        return self.expert(x)


def test_a_loss_that_is_kept_on_the_module_has_its_gradients_compared():
    only_the_fault_is_red(Routed(), faulty.steep_cumsum, "gradient of router")
    assert "gradient of router" in failure(
        Routed(), rows(), backend=faulty.steep_cumsum, locate=True
    )


def test_a_kept_tensor_whose_backward_pass_eager_refuses_is_left_out():
    model = Routed()
    model.spoils = True
    only_the_fault_is_red(model, faulty.steep_gradients, "gradient of expert")


def test_a_known_small_error_on_the_example_excuses_no_large_one_at_other_sizes():
    def by_size(elsewhere):
        return last_output(lambda y: y * (1.0001 if len(y) == 4 else elsewhere))

    how = {"probes": "sizes", "training": False}
    said = failure(torch.sin, rows(), backend=by_size(1.0001), **how)
    known = re.search("known='(.*)'", said)[1]
    assert_compiles(torch.sin, rows(), backend=by_size(1.0002), known=known, **how)
    assert "probe sizes" in failure(torch.sin, rows(), backend=by_size(-5), known=known, **how)


def with_a_side_output(side):
    layer = nn.Linear(8, 8)
    return lambda x: ((h := layer(x)) + torch.tanh(h), side(h))


class Gained(nn.Linear):
    def __init__(self, gain):
        super().__init__(8, 8)
        self.gain = nn.Parameter(torch.full((8,), gain))

    def forward(self, x):
        return x + self.gain * ((h := super().forward(x)) + torch.tanh(h))


class Centred(Gained):
    def __init__(self, gain):
        super().__init__(gain)
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        return super().forward(x.detach() - self.mean.lerp_(x.mean(0), 0.1).detach())


def once_called(model):
    model(rows())
    return model


class FirstLayer(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.tanh(x))


class Asking(nn.Linear):
    def forward(self, x):
        h = super().forward(x)
        self.balance = torch.tanh(h).mean()
        if not torch.compiler.is_compiling():
            self.last = h * 2
        return h


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: with_a_side_output(lambda h: (h * 1e4).square().sum()), r"output\[0\] alone"),
        (lambda: with_a_side_output(lambda h: h.softmax(-1).mul_(100)), "^gradient of"),
        (lambda: FirstLayer(8, 8), "require a gradient: step 1: gradient of input 0"),
        (lambda: Asking(8, 8), "attribute balance alone"),
        (lambda: once_called(Asking(8, 8)), "attribute balance alone"),
        (lambda: Gained(0.0), "start at zero"),
        (lambda: Centred(0.0), "start at zero"),
    ],
)
def test_nothing_hides_a_wrong_gradient(build, said):
    torch.manual_seed(0)
    model, probes = build(), ("gradients", "weights")
    assert checked(model, probes=probes).status is Status.PASS
    wrong = checked(model, backend=faulty.cut_tanh, probes=probes)
    assert re.search(said, str(wrong.causes[0]))
    assert not isinstance(model, Gained) or not model.gain.any()


def test_a_last_layer_of_zeros_does_not_blind_the_example():
    last = nn.Linear(8, 8, bias=False)
    nn.init.zeros_(last.weight)
    only_the_fault_is_red(lambda x: last(torch.sin(x)), faulty.wrong_sin, "start at zero")
    assert not last.weight.any()


def test_clipping_within_a_step_hides_no_wrong_scale():
    net = nn.Linear(8, 8)
    optimizer = torch.optim.Adam(net.parameters())

    def step(x):
        optimizer.zero_grad()
        net(x).cumsum(0).square().sum().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        optimizer.step()

    only_the_fault_is_red(step, faulty.steep_cumsum, "the norm of all gradients")


@pytest.mark.parametrize("scale", [1.0, 1e30])
def test_memory_that_the_model_never_writes_is_not_compared(scale):
    def partly(x):
        torch.rand(64, 8).mul_(scale)  # so that freed memory holds something
        room = x.new_empty(64, 8)
        room[: len(x)] = torch.sin(x)
        return room

    def dirty(graph, inputs):
        return lambda *args: [y.index_fill(0, torch.tensor([63]), 7.0) for y in graph(*args)]

    only_the_fault_is_red(partly, faulty.wrong_sin, "output")
    assert checked(partly, backend=dirty).status is Status.PASS

    def cached(x):
        keys = x.new_empty(8, 8)
        keys[:4] = x
        return torch.sin(nn.functional.pad(x @ x.T, (0, 4)) @ keys), x + 1

    assert checked(cached, backend=faulty.wrong_sin).status is not Status.PASS


def test_an_input_that_has_no_derivative_is_not_asked_for_one():
    layer = nn.Linear(8, 8)
    how = {"backend": "aot_eager", "probes": ("gradients",)}
    assert checked(lambda x: (layer(x), x // 0.5), **how).status is Status.PASS


def test_a_large_mapped_file_is_neither_copied_nor_written(tmp_path):
    bank = numpy.memmap(tmp_path / "bank", "float32", "w+", shape=(2**20, 8))
    assert checked(lambda x: x + torch.compiler.disable(len)(bank)).status is Status.PASS
    with pytest.raises(UsageError, match="read-only"):
        assert_compiles(lambda x: (bank.fill(1), x + 1), rows(), backend="eager")
    assert not bank.any()


class Boxes(torch.Tensor):
    pass


def test_inputs_keep_their_class_their_attributes_and_their_gradient():
    boxes, weight = rows().as_subclass(Boxes), nn.Parameter(rows())
    boxes.scale, weight.grad = 2.0, rows()

    def model(xp, boxes, weight, table):
        return xp.sin(boxes.as_subclass(torch.Tensor) * boxes.scale + weight.grad) * table["by"]

    arguments = (torch, boxes, weight, types.MappingProxyType({"by": 2}))
    only_the_fault_is_red(model, faulty.wrong_sin, "output", arguments)


@pytest.mark.parametrize(
    "mark",
    [
        functools.partial(torch._dynamo.mark_dynamic, index=0),
        functools.partial(torch._dynamo.mark_dynamic, index=0, min=3, max=4),
        functools.partial(torch._dynamo.maybe_mark_dynamic, index=0),
        functools.partial(torch._dynamo.mark_static, index=0),
        functools.partial(torch._dynamo.mark_static_address, guard=True),
    ],
    ids=["dynamic", "in a range", "maybe dynamic", "static", "address"],
)
def test_an_input_may_have_dynamos_marks(mark):
    mark(x := rows())
    before = repr(vars(x))
    record = checked(nn.Linear(8, 8), x, probes=("sizes", "layouts"))
    assert (record.status, record.counters["recompiles"]) == (Status.PASS, 0), record.causes
    assert repr(vars(x)) == before


def test_a_model_that_fixes_a_size_that_was_marked_dynamic_fails_as_in_plain_torch():
    def model(x):
        return x.view(4, 2, 4).sin()

    x = rows()
    assert checked(model, x).status is Status.PASS
    torch._dynamo.mark_dynamic(x, 0)
    assert "ConstraintViolationError" in checked(model, x).cause


def test_arrays_are_varied_and_a_mapped_file_is_not_written(tmp_path):
    def stale(graph, inputs):
        first = []
        return lambda *args: (first or first.append(graph(*args)) or first)[0]

    bank = numpy.memmap(tmp_path / "bank", "float32", "w+", shape=(4, 8))

    def model(array):
        torch.compiler.disable(bank.__iadd__)(array)
        return torch.from_numpy(array).sin()

    only_the_fault_is_red(model, stale, "step 2", (rows().numpy(),))
    assert not bank.any()


@pytest.mark.parametrize(
    ("roundings", "error", "status"),
    [(16, 0, Status.PASS), (0, 1e-3, Status.FAIL_ACCURACY)],
)
def test_a_value_may_round_to_the_other_side_of_a_relu(roundings, error, status):
    def backend(graph, inputs):
        def moved(x):
            if x.dtype is torch.float32:  # a fault of the float32 kernels alone stays red
                x = x + error * (x - x.detach())
            return x * (1 + roundings * torch.finfo(x.dtype).eps)

        return lambda *args: graph(*(moved(x) if torch.is_tensor(x) else x for x in args))

    x, gain = 3 * torch.rand(2**14, 4, generator=torch.Generator().manual_seed(1)), torch.ones(4)
    x[0, 0], gain.requires_grad = 1 - 1e-6, True
    record = checked(lambda x: (x * gain - 1).relu(), x, backend, probes=("layouts",))
    assert record.status is status
    assert status is not Status.PASS or "rounding moved" in record.notes[-1]


@pytest.mark.parametrize(
    ("error", "where", "status"),
    [
        (0.08, "the example", Status.PASS),
        (0.08, "bfloat16", Status.FAIL_ACCURACY),
        (0.08, "any dtype", Status.FAIL_ACCURACY),
        (0.5, "the example", Status.FAIL_ACCURACY),
    ],
)
def test_a_gradient_in_16_bits_is_excused_only_if_barely_off_on_the_example_alone(
    error, where, status
):
    def backend(graph, inputs):
        def run(*args):
            given = next(arg for arg in args if arg.dim() == 2)
            is_the_example, is_narrow = given.equal(x.to(given.dtype)), given.element_size() == 2
            is_off = {"the example": is_the_example and is_narrow, "bfloat16": is_narrow}
            off = error * is_off.get(where, is_the_example)
            return graph(*(arg + off * (arg - arg.detach()) for arg in args))

        return run

    x, gain = rows().abs().bfloat16(), torch.ones(8, dtype=torch.bfloat16, requires_grad=True)
    assert checked(lambda x: x * gain, x, backend).status is status


@pytest.mark.parametrize("probes", [(), ("layouts",)])
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda g, _: g * (g.abs() >= torch.finfo(g.dtype).tiny), Status.PASS),
        (lambda g, _: g * 0.8, Status.FAIL_ACCURACY),
        (lambda g, call: g * (0.8 if call == 1 else 1), Status.FAIL_ACCURACY),
    ],
    ids=["tiny ones are lost", "all are off", "the first are off"],
)
def test_gradients_that_underflow_in_float16_are_judged_with_the_loss_scaled(fault, status, probes):
    calls = itertools.count(1)

    def backend(graph, inputs):
        def run(*args):
            args = [arg.clone() if torch.is_tensor(arg) else arg for arg in args]
            for arg in args:
                if getattr(arg, "requires_grad", False):
                    arg.register_hook(lambda g: fault(g, next(calls)))
            return graph(*args)

        return run

    x, gain = rows().half(), torch.ones(8, dtype=torch.float16, requires_grad=True)
    record = checked(lambda x: x * gain * 1e-4, x, backend, probes=probes)
    assert record.status is status, record.causes
    assert status is not Status.PASS or "loss is scaled" in record.notes[-1]


@pytest.mark.parametrize(("error", "status"), [(0, Status.PASS), (0.01, Status.NO_SIGNAL)])
def test_an_example_that_rounding_decides_is_settled_on_like_values(error, status):
    def backend(graph, inputs):
        def moved(x):
            return x * (1 + torch.finfo(x.dtype).eps) + error * (x - x.detach())

        return lambda *args: graph(*map(moved, args))

    x, gain = torch.tensor([[1.0, 0.25], [0.5, 0.75]]), torch.tensor([1.0, 0.5], requires_grad=True)
    record = checked(lambda x: (x * gain - 1).relu() + 0.1 * x * gain, x, backend)
    assert record.status is status, record.causes
    assert status is not Status.PASS or "right on other values" in record.notes[-1]


@pytest.mark.parametrize(("off", "status"), [(0, Status.FAIL_ACCURACY), (1, Status.PASS)])
def test_more_bits_speak_only_of_the_gradients_that_were_in_doubt(off, status):
    def backend(graph, inputs):
        def run(*args):
            given = next(arg for arg in args if arg.dim() == 2)
            errors = [0.08 * given.equal(x), 0] if given.dtype is x.dtype else [0.5 - off / 2, off]
            weights = iter(errors)
            return graph(*(a if a is given else a + next(weights) * (a - a.detach()) for a in args))

        return run

    x = rows().abs().bfloat16()
    gain, shift = (torch.ones(8, dtype=x.dtype, requires_grad=True) for _ in range(2))
    assert checked(lambda x: x * gain + shift, x, backend).status is status


def test_a_check_that_a_relu_has_excused_may_still_be_blind():
    def backend(graph, inputs):
        return lambda *args: graph(*(x * (1 + 16 * torch.finfo(x.dtype).eps) for x in args))

    def half_lost(x):
        return (x * gain - 1).relu(), torch.full((2,), torch.nan)

    x, gain = 3 * torch.rand(2**14, 4, generator=torch.Generator().manual_seed(1)), torch.ones(4)
    x[0, 0], gain.requires_grad = 1 - 1e-6, True
    asked = Check(
        subject_of((half_lost, x), "test", has_script=False),
        Model("m", "call", ""),
        Settings(backend="eager"),
        backend,
    )
    record = checks_of(asked, True)[0].run(in_the_users_process=True)
    assert record.status is Status.NO_SIGNAL and "rounding moved" in record.notes[-1]


class Picture:
    """Like those of PIL, it shows its pixels only as bytes."""

    def __init__(self, array):
        self.pixels = io.BytesIO(array.tobytes())

    @property
    def __array_interface__(self):
        return {"shape": (4, 8), "typestr": "|u1", "data": self.pixels.getvalue()}


@pytest.mark.parametrize("wrap", [Picture, lambda array: Decimal(int(array.sum()))])
def test_a_picture_or_a_decimal_is_compared(wrap):
    def model(x):
        return x + 1, torch.compiler.disable(wrap)((torch.sin(x) * 99 + 99).byte().numpy())

    only_the_fault_is_red(model, faulty.wrong_sin, r"output\[1\]")


def test_a_lazy_norm_is_checked_and_stays_lazy():
    norm = nn.LazyBatchNorm1d()
    assert checked(norm).status is Status.PASS and norm.has_uninitialized_params()


def test_a_model_with_no_graph_is_told_why():
    assert "RNN" in failure(nn.GRU(8, 8), rows(), backend="eager", training=False)


def test_a_nan_that_is_cast_to_an_integer_may_become_any():
    def quantised(x):
        return (torch.sin(x) / x.abs().amax(-1, keepdim=True) * 127).to(torch.int8)

    def lowest(graph, inputs):
        return lambda *args: [y.index_fill(0, torch.tensor([0]), -128) for y in graph(*args)]

    padded = rows().index_fill(0, torch.tensor([0]), 0)
    only_the_fault_is_red(quantised, faulty.wrong_sin, "output", padded)
    assert checked(quantised, padded, lowest).status is Status.PASS
    assert checked(quantised, rows(), lowest).status is Status.FAIL_ACCURACY


def test_unwritten_memory_is_left_out_beside_a_nan_that_becomes_an_index():
    def lookup(x):
        padded = x.new_empty(5, 8)
        padded[:4] = torch.sin(x)
        return padded, x[0, (x[0] * torch.nan).long().clamp(min=0)]

    def dirty(graph, inputs):
        def run(*args):
            padded, picked = graph(*args)
            return padded.index_fill(0, torch.tensor([4]), 7), picked

        return run

    assert checked(lookup, backend=dirty).status is Status.PASS
    assert checked(lookup, backend=faulty.wrong_sin).status is Status.FAIL_ACCURACY


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_an_input", [False, True])
def test_a_gradient_that_a_call_changes_is_compared_without_gradients_too(mode, is_an_input):
    def clip(x):
        target = x if is_an_input else weight
        target.grad.copy_(torch.sin(target.grad))
        return x + 1

    x, weight = rows().requires_grad_(), nn.Parameter(rows())
    x.grad, weight.grad = rows(), rows()
    with mode():
        only_the_fault_is_red(clip, faulty.wrong_sin, "gradient of", x)
    assert x.grad.equal(rows()) and weight.grad.equal(rows())


def test_ties_that_a_probe_has_made_may_come_in_any_order():
    def from_the_end(graph, inputs):
        return lambda x: [x.shape[-1] - 1 - y for y in graph(x.flip(-1))]

    def status(stable, example):
        def ranks(x):
            return x.argsort(stable=stable)

        how = {"backend": from_the_end, "probes": ("values",)}
        return checked(ranks, example, **how).status

    assert status(False, rows()) is Status.PASS
    assert status(True, rows()) is Status.FAIL_ACCURACY

    def wrong_on_zeros(graph, inputs):
        return lambda x: [y if x.any() else y + 1 for y in graph(x)]

    wrong = checked(lambda x: x.argsort(), backend=wrong_on_zeros, probes=("values",))
    assert wrong.status is Status.FAIL_ACCURACY


IS_FIRST = True


def test_a_flag_that_the_first_call_sets_does_not_make_eager_unsteady():
    def model(x):
        first, globals()["IS_FIRST"] = IS_FIRST, False
        return torch.sin(x) * (2 if first else 1)

    only_the_fault_is_red(model, faulty.wrong_sin, "output")


def test_a_view_of_a_dict_is_an_input_and_a_generator_is_refused():
    def model(x, table, values):
        return torch.sin(x + table["a"]) + torch.compiler.disable(sum)(values)

    held = collections.OrderedDict(a=rows())
    arguments = (rows(), types.MappingProxyType(held), held.values())
    only_the_fault_is_red(model, faulty.wrong_sin, "output", arguments)
    with pytest.raises(UsageError, match="as a list"):
        assert_compiles(sum, ((x for x in rows()),), backend="eager")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        if not torch.compiler.is_compiling():
            assert x.dim() == 2
        self.total += x.sum(0)
        return x + torch.tanh(x)


def test_statistics_of_the_inputs_are_compared_and_allow_gradients():
    def forgetful(graph, inputs):
        for node in graph.graph.find_nodes(op="call_function", target=operator.iadd):
            node.args = (node.args[0], 0)
        graph.recompile()
        return graph

    assert checked(Counting(), backend="aot_eager").status is Status.PASS
    assert "gradient" in checked(Counting(), backend=faulty.cut_tanh).cause
    assert "buffer total" in checked(Counting(), backend=forgetful).cause


def test_a_shared_flag_for_a_table_of_its_own_is_put_back():
    class Tabled(nn.Module):
        built = False

        def forward(self, x):
            if not Tabled.built:
                self.table, Tabled.built = torch.ones(8), True
            return torch.sin(x) + self.table

    only_the_fault_is_red(Tabled(), faulty.wrong_sin, "output")
    assert not Tabled.built
