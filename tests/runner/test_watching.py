"""``pytest --compilegate`` and ``compilegate watch``, on a library that knows nothing of us."""

import json
import os
import random
import shlex
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import cloudpickle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilegate.catalog.recordings import read_recording
from compilegate.catalog.suites import Entry
from compilegate.running.subjects import Subjects
from compilegate_runner.protocol import Model
from compilegate_runner.records import Record, Status
from compilegate_runner.state.outside import sparing_files
from compilegate_runner.watching import copies, names
from compilegate_runner.watching.calls import COPY, MOST_CALLS, MOST_LOOKS, Call, within_the_caps
from compilegate_runner.watching.signatures import Signature
from helpers import Repo, execute

LAYERS = """
    import threading

    import torch
    from torch import nn

    import outside

    class Inner(nn.Module):
        def forward(self, x):
            return x.tanh()

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.inner = nn.Linear(4, 4), Inner()

        def forward(self, x):
            return self.inner(self.linear(x))

    class Distance(nn.Module):
        def forward(self, a, b):
            return (a - b).relu().mean()

    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.total += 1
            return outside.branch(x.add_(1))

    class Locked(nn.Module):
        def __init__(self):
            super().__init__()
            self.lock = threading.Lock()

        def forward(self, x):
            return x + 1

    @torch.compile(backend="eager", fullgraph=True)
    def helper(x):
        return x.sin()
"""
TESTS = """
    import pytest
    import torch

    from lib import functional, layers

    def test_block():
        for rows in (2, 2, 3):
            layers.Block()(torch.ones(rows, 4))

    def test_distance():
        x = torch.full((3, 3), 0.123456)
        assert layers.Distance()(x, x) == 0

    def test_counter():
        layers.Counter()(torch.zeros(2))

    def test_locked():
        layers.Locked()(torch.ones(2))

    def test_refused():
        with pytest.raises(RuntimeError):
            layers.Block()(torch.ones(2, 5))

    def test_function():
        functional.scaled(torch.ones(2), 3)

    def test_compiled():
        torch.manual_seed(0)
        layers.helper(torch.randn(3))
        (block := layers.Block()).compile(backend="aot_eager", dynamic=True)
        with torch.no_grad():
            block(torch.randn(2, 4))
        torch.manual_seed(0)
        wanted = [torch.randn(3), layers.Block(), torch.randn(2, 4), torch.rand(1)][-1]
        torch.manual_seed(0)
        layers.helper(torch.randn(3))
        layers.Block()(torch.randn(2, 4).requires_grad_())
        assert torch.rand(1) == wanted
"""
WRONG_RELU = """
    def backend(graph, inputs):
        for node in graph.graph.find_nodes(op="call_method", target="relu"):
            node.target = "abs"
        graph.recompile()
        return graph.forward
"""
FLAGS = "--compilegate-flags=--backend wrong.py:backend --probes none --inference"


def library(root, table=""):
    repo = Repo(root, table)
    repo.write("lib/__init__.py", "")
    repo.write("lib/layers.py", LAYERS)
    repo.write("lib/functional.py", "def scaled(x, by):\n    return x * by\n")
    repo.write("lib/unused.py", "from .layers import Block\nclass Forgotten(Block):\n    pass\n")
    repo.write("outside.py", "def branch(x):\n    return x * 2 if x.sum() > 0 else x\n")
    repo.write("wrong.py", WRONG_RELU)
    repo.write("tests/test_lib.py", TESTS)
    repo.env = {"PYTHONPATH": str(Path(torch.__file__).parents[1]), "OMP_WAIT_POLICY": "PASSIVE"}
    return repo


def run_pytest(repo, *arguments):
    return execute([sys.executable, "-m", "pytest", "-q", *arguments], repo.root, repo.env)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    repo = library(tmp_path_factory.mktemp("watched"))
    done = run_pytest(repo, "--compilegate=lib,lib.functional", FLAGS, "--junitxml=j.xml", "-n2")
    return repo, done


@pytest.mark.xdist_group("watched")
class TestAnUnchangedSuite:
    def test_a_finding_names_its_class_and_test_and_fails_pytest(self, watched):
        repo, done = watched
        assert done.code == 1 and "1 failed, 7 passed" in done.out, done.text
        (case,) = ElementTree.parse(repo.root / "j.xml").findall(".//testcase[failure]")
        assert case.get("name") == "lib.layers.Distance"
        assert "tests/test_lib.py::test_distance" in case.find("failure").text

    def test_alike_calls_are_one_and_other_shapes_are_cases(self, watched):
        records = watched[0].records(".compilegate/results/pytest/inference_pytest_cpu.json")
        assert {name: (r["status"], r["measurements"]["calls"]) for name, r in records.items()} == {
            "lib.functional.scaled": ("pass", 1),
            "lib.layers.Block": ("pass", 3),
            "lib.layers.Block[aot_eager+dynamic]": ("pass", 1),
            "lib.layers.Counter": ("pass", 1),
            "lib.layers.Distance": ("fail_accuracy", 1),
            "lib.layers.Locked": ("not_checked", 1),
            "lib.layers.helper[eager+fullgraph]": ("pass", 1),
        }
        assert records["lib.layers.Block[aot_eager+dynamic]"]["effects"]["operators"]

    def test_the_summary_counts_classes_and_places_breaks_in_the_package(self, watched):
        out = watched[1].out
        assert "4 of 6 module classes were checked" in out
        assert "no test reached:\n  lib.unused: Forgotten\n" in out
        assert "cannot pickle '_thread.lock' object" in out
        assert "by line:\n  lib/layers.py:32: return outside.branch(x.add_(1))" in out

    def test_a_copy_is_of_the_state_before_the_call_and_stays_out_of_the_results(self, watched):
        repo, done = watched
        recording = read_recording(repo.root / ".compilegate/recorded/pytest")
        (call,) = (call for call in recording.calls if call.subject == "lib.layers.Counter")
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(repo.root)
            copy = copies.load(recording.folder / f"{call.stem}{COPY}")
        assert copy.callee.total == 0 and not copy.args[0].any()
        results = (repo.root / ".compilegate/results").rglob("*.*")
        assert not any("0.123" in text for text in (done.text, *map(Path.read_text, results)))
        assert recording.folder.stat().st_mode & 0o077 == 0

    def test_the_replay_needs_no_test_and_an_accepted_failure_is_green(self, watched):
        repo, done = watched
        replay = next(line for line in done.out.splitlines() if "replay: " in line)
        repo.write("tests/test_lib.py", "raise SystemExit\n")
        assert repo.cli("accept", ".compilegate/results", "--accept-failures").code == 0
        replayed = repo.cli(*shlex.split(replay)[2:], "--strict")
        assert replayed.code == 0 and "XFAIL lib.layers.Distance" in replayed.out, replayed.text


def test_a_config_row_checks_the_suite_in_the_pinned_env_with_budgets(tmp_path):
    table = """
        [tool.compilegate.configs.suite]
        pytest = ["tests"]
        watch = ["lib"]
        backend = "aot_eager"
        probes = "none"
        modes = ["training"]
        flags = ["-k", "counter or locked"]

        [tool.compilegate.suites.recorded.defaults]
        max_graph_breaks = 0
        own_breaks = true
    """
    repo = library(tmp_path, table)
    repo.env = {}
    done = repo.nox("-s", "suite-1")
    assert done.code == 0 and "PARTIAL: 2 of 3 compared" in done.out, done.text
    assert "would fail in CI" not in done.out
    counter = repo.records(".compilegate/results/suite-1/training_recorded.json")
    assert counter["lib.layers.Counter"]["measurements"]["gradients"]
    assert counter["lib.layers.Counter"]["counters"]["graph_breaks"] > 0


def test_a_script_runs_as_it_is_and_what_it_compiles_is_checked_with_its_backend(tmp_path):
    repo = library(tmp_path)
    script = """
        import contextlib, sys, warnings
        assert "torch" not in sys.modules
        import torch, wrong

        class Net(torch.nn.Module):
            def forward(self, x):
                return (x * SCALE).relu()

        SCALE = -2
        net = torch.compile(Net(), backend=wrong.backend)
        for _ in range(50):
            warnings.warn("said once")
            net(torch.randn(8))

        @torch.compile(backend=wrong.backend)
        def step():
            print("private", DATA)
            return torch.clone(DATA).relu()

        DATA = torch.tensor([-0.654321, 1.0])
        with contextlib.redirect_stdout(None):
            step()
        print("trained", sys.argv)
    """
    repo.write("train.py", script)
    done = repo.cli("watch", "--inference", "--backend=eager", "train.py", "--epochs", "1", "-k")
    assert done.out.startswith("trained ['train.py', '--epochs', '1', '-k']"), done.text
    assert done.code == 1 and done.text.count("UserWarning: said once") == 1
    assert "FAIL train/step[backend]: fail_accuracy" in done.out
    logs = (repo.root / ".compilegate/results").rglob("*.log")
    assert not any("0.654" in log.read_text() for log in logs)
    assert "FAIL train/Net[backend]: fail_accuracy" in done.out
    assert f"{50 - MOST_LOOKS} later calls were not looked at" in done.out


def test_a_model_of_transformers_still_gives_its_hidden_states_under_another_python(repo):
    script = """
        import torch, transformers

        sizes = {"vocab_size": 8, "hidden_size": 12, "num_hidden_layers": 1}
        bert = transformers.BertModel(transformers.BertConfig(**sizes))
        early = lambda x: bert(x, output_hidden_states=True).hidden_states[0]
        torch.compile(early, backend="eager")(torch.arange(6).view(2, 3))
    """
    repo.write("early.py", script)
    python = repo.cli("env", "torchbench").out.splitlines()[-1]
    (repo.root / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    flags = [f"--python={python}", "--inference", "--probes=none"]
    done = repo.cli("watch", *flags, "early.py", PYTHONPATH=str(repo.root))
    assert "GREEN: 1 of 1 compared" in done.out, done.text


def test_without_the_flag_nothing_of_ours_or_of_torch_is_imported(repo):
    ours = '{m for m in sys.modules if m.startswith(("torch", "compilegate", "nox"))}'
    wanted = {"compilegate", "compilegate.pytest_plugin"}
    repo.write("test_it.py", f"import sys\ndef test_it():\n    assert {ours} == {wanted}\n")
    assert run_pytest(repo).code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--compilegate", "tests/"], 4, "write --compilegate=PACKAGE"),
        (["--compilegate=lib", "--compilegate-flags=--bfloat16"], 4, "their own dtypes"),
        (["--compilegate=lib", "--compilegate-flags=--probes sizez"], 4, "Did you mean 'sizes'"),
        (["--compilegate-flags=--inference"], 4, "does nothing alone"),
        (["--compilegate=lib"], 1, "Name the package to check"),
    ],
)
def test_a_mistake_is_an_error_that_names_its_remedy(repo, arguments, code, words):
    repo.write("tests/test_it.py", "def test_it():\n    pass\n")
    done = run_pytest(repo, *arguments)
    assert done.code == code and words in done.text, done.text


def test_modules_that_differ_only_in_a_function_are_not_alike():
    def setup(function):
        (module := torch.nn.Module()).function = function
        return Signature(module, (torch.ones(2),), {}).setup

    functions = [
        *(torch.tanh, torch.sigmoid, torch.Tensor.abs, torch.Tensor.neg, torch.ops.aten.sin),
        *(partial(torch.clamp, min=0), partial(torch.clamp, min=1), torch.ops.aten.cos),
        *(lambda x: x * 2, lambda x: x * 3, lambda x, by=2: x * by, lambda x, by=3: x * by),
    ]
    assert len(set(map(setup, functions))) == len(functions)
    assert setup(lambda x: x * 2) == setup(lambda x: x * 2)


def test_a_module_is_named_without_asking_it_for_attributes():
    class Configured(torch.nn.Module):
        def __getattr__(self, name):
            return {}[name]

    assert names.of_callee(Configured()).endswith(".Configured")


def test_the_probes_go_to_another_call_if_the_first_cannot_be_checked(tmp_path):
    calls = [Call("lib.Net", "cpu", setup, "", "test") for setup in "ab"]
    for call in calls:
        (tmp_path / f"{call.stem}{COPY}").touch()
    entry = Entry(Model("lib.Net", "recorded", "", probes=("sizes",)), calls=tuple(calls))
    asked = []

    def execute(models):
        for model in models:
            asked.append((model.name[-1], model.probes))
            yield Record(model.name, Status.NO_SIGNAL if model.name[-1] == "1" else Status.PASS)

    (whole,) = Subjects([entry], tmp_path, training=False).merged(execute)
    assert asked == [("1", ("sizes",)), ("2", ()), ("2", ("sizes",))]
    assert whole.status is Status.PASS


@pytest.mark.parametrize("budgets", [{}, {"fallbacks_to_eager": 0}])
def test_fallbacks_are_counted_only_for_a_budget(tmp_path, budgets):
    call = Call("lib.Net", "cpu", "a", "", "test")
    (tmp_path / f"{call.stem}{COPY}").touch()
    entry = Entry(Model("lib.Net", "recorded", ""), calls=(call,), budgets=budgets)
    record = Record("lib.Net #1", Status.PASS, counters={"breaks": 0, "fallbacks_to_eager": 2})
    (whole,) = Subjects([entry], tmp_path, training=False).merged(lambda models: [record])
    assert whole.counters.get("fallbacks_to_eager") == (2 if budgets else None)


def test_a_damaged_recording_is_named(repo):
    repo.write(f"calls/{'a' * 20}.call.json", json.dumps({"version": 1}))
    done = repo.cli("bench", "recorded", "--recording=calls")
    assert done.code == 2 and "is damaged. Record the calls again" in done.text


def test_a_copy_is_capped_and_takes_only_its_part_of_a_large_tensor(tmp_path):
    def size_of(tensor):
        copies.save(copies.Copy(abs, (tensor,), {}, "", None, None, None), tmp_path / "copy", 1e6)
        return os.path.getsize(tmp_path / "copy")

    data = torch.zeros(1000, 1000)
    assert size_of(data[3:5]) < 20_000
    with pytest.raises(MemoryError, match="over the cap"):
        size_of(data)


@given(st.lists(st.tuples(*[st.sampled_from("abcdef")] * 3), max_size=30), st.randoms())
def test_the_calls_that_are_kept_do_not_depend_on_their_order(made, shuffler: random.Random):
    calls = [Call("lib.Net", "cpu", *words) for words in made]
    kept = []
    for call in shuffler.sample(calls, len(calls)):
        kept = within_the_caps([*kept, call])
    assert kept == within_the_caps(calls)
    assert len(kept) == min(MOST_CALLS, len({call.likeness for call in calls}))
    assert len({call.setup for call in kept}) == min(MOST_CALLS, len({c.setup for c in calls}))


CAREFREE = """
    import logging
    import os

    import torch
    from torch import nn

    FUSED, OPTIONS, READY, TABLE = False, {"fused": False}, False, None
    API_KEY, LOG = os.environ.get("LIB_KEY"), logging.Logger("lib")
    LOG.addHandler(logging.FileHandler("run.log", "w"))

    class ByGlobal(nn.Module):
        def forward(self, x):
            return (x - 2).relu() + 1 if FUSED else x + 1

    class ByOption(nn.Module):
        def forward(self, x):
            return (x - 2).relu() + 1 if OPTIONS["fused"] else x + 1

    class ByVariable(nn.Module):
        def forward(self, x):
            return (x - 2).relu() + 1 if os.environ.get("LIB_PATH") == "fused" else x + 1

    class Lazy(nn.Module):
        def forward(self, x):
            global READY, TABLE
            if not READY:
                READY, TABLE = True, torch.ones(())
            LOG.warning("step")
            return (x - 2).relu() + TABLE if FUSED else x + TABLE

    class Dumping(nn.Module):
        def forward(self, x):
            torch.save(x, "dump.pt")
            return x + 1

    class Closure(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = lambda x: x + 1 if x.sum() > 0 else x

        def forward(self, x):
            return self.branch(x * 2)

    def logged(x):
        with open("log.txt", "a") as log:
            log.write("step\\n")
        return x + 1

    def exported(x, path):
        torch.jit.save(torch.jit.script(nn.Identity()), path)
        return x + 1

    def shift(x):
        x.data.add_((x - 2).relu() + 1)

    def save(x):
        torch.jit.save(torch.jit.script(nn.Identity()), "saved.pt")
"""
CAREFREE_SCRIPT = """
    import os
    from pathlib import Path

    import torch

    import lib

    x = torch.rand(4)
    lib.FUSED = lib.OPTIONS["fused"] = True
    os.environ["LIB_PATH"] = "fused"
    for kind in (lib.ByGlobal, lib.ByOption, lib.ByVariable, lib.Lazy, lib.Dumping, lib.Closure):
        kind()(x)
    lib.Lazy()(x[:2]), lib.logged(x), lib.exported(x, "exported.pt"), lib.save(x), lib.shift(x)
    for name in ("dump.pt", "log.txt", "exported.pt", "saved.pt", "run.log"):
        Path(name).write_text("the last word")
"""


def test_a_check_takes_the_path_that_the_call_took_and_writes_nothing(repo):
    repo.write("lib.py", CAREFREE)
    repo.write("train.py", CAREFREE_SCRIPT)
    repo.write("wrong.py", WRONG_RELU)
    repo.env = {"PYTHONPATH": str(Path(torch.__file__).parents[1])}
    repo.env |= {"LIB_KEY": "not-for-you", "LIB_PATH": "plain"}
    flags = shlex.split(FLAGS.partition("=")[2])
    done = repo.cli("watch", "--package", "lib", *flags, "train.py")
    (results,) = repo.root.glob(".compilegate/results/*/inference_*.json")
    records = repo.records(results)
    assert {name.partition("lib.")[2]: record["status"] for name, record in records.items()} == {
        **dict.fromkeys(["ByGlobal", "ByOption", "ByVariable", "Lazy", "shift"], "fail_accuracy"),
        **dict.fromkeys(["Dumping", "logged", "exported"], "not_checked"),
        "Closure": "pass",
    }, done.text
    assert "was not checked" not in done.out and "lib.py:40: self.branch" in done.out, done.text
    for name in ("dump.pt", "log.txt", "exported.pt", "saved.pt", "run.log"):
        assert (repo.root / name).read_text() == "the last word"
    copied = [path.read_bytes() for path in repo.root.glob(".compilegate/recorded/*/*.pt")]
    assert copied and not any(b"not-for-you" in copy for copy in copied)


@pytest.mark.parametrize(
    "on_import",
    [
        "with open(log, 'wb+') as file: os.fsync(file.fileno())",
        "logging.handlers.RotatingFileHandler(log, backupCount=1).doRollover()",
        "log.with_name('new').write_text(''); log.with_name('new').replace(log)",
        "log.with_name('lock').touch(); log.with_name('lock').unlink(); log.unlink()",
        "shutil.rmtree(log.parent)",
    ],
)
def test_a_second_import_leaves_the_files_of_the_first(tmp_path, on_import):
    (log := tmp_path / "train.log").write_text("precious")
    for path in (log, tmp_path):
        os.utime(path, (0, 0))
    with sparing_files():
        exec(f"import logging.handlers, os, shutil\n{on_import}", {"__name__": "lib", "log": log})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {log.name: "precious"}
