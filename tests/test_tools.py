"""Timing and its gates, cachebench, DDP and the test configs."""

import csv
import json
import random
import shlex
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.gate import judge
from compilegate.gate.checks import Speed, median_interval
from compilegate.gate.judge import Kind, judge_exact
from compilegate.gate.worse import Target
from compilegate.store.results import read_results
from compilegate.store.targets import update_targets
from compilegate.upstream.target_files import read_upstream_targets
from helpers import FAULTS

RESULTS = ".compilegate/results/own-1"


def config(repo, *runs, suite="custom"):
    table = (
        f"[tool.compilegate.configs.own]\nsuite = '{suite}'\nbackend = 'eager'\ndevice = 'cpu'\n"
    )
    repo.write(
        "pyproject.toml",
        table + "".join(f"[[tool.compilegate.configs.own.runs]]\n{each}\n" for each in runs),
    )


def rounds(centre, spread, count, seed=0):
    generator = random.Random(seed)
    return [[generator.gauss(centre, spread) for _ in range(50)] for _ in range(count)]


def judge_speedup(rounds, target):
    pooled = [ratio for samples in rounds for ratio in samples]
    figures = statistics.median(pooled), *median_interval(pooled), 1, 1, 1, len(pooled)
    return judge.judge_speedup(Speed(*figures, tuple(map(statistics.median, rounds))), target)


def test_the_interval_is_the_sign_tests():
    assert median_interval(range(1, 31)) == (10, 21)
    assert median_interval([3, 1, 2]) == (1, 3)


@pytest.mark.parametrize("speedup", [1.0, 3.0])
def test_five_samples_settle_nothing(speedup):
    kind, text = judge_speedup([[speedup] * 3, [speedup] * 2], Target(2.0, 0.05))
    assert kind is Kind.INCONCLUSIVE and "too few samples" in text


@given(st.integers(0, 10_000))
def test_a_slowdown_fails_only_once_measured_again_and_noise_is_inconclusive(seed):
    target = Target(2.0, 0.05)
    assert judge_speedup(rounds(2.0, 0.05, 1, seed), target)[0] is Kind.PASSED
    assert judge_speedup(rounds(1.8, 0.05, 1, seed), target)[0] is Kind.INCONCLUSIVE
    assert judge_speedup(rounds(1.8, 0.05, 2, seed), target)[0] is Kind.FAILED
    assert judge_speedup([[1.0, 3.0] * 25] * 4, target)[0] is Kind.INCONCLUSIVE


def test_memory_may_only_improve_but_counts_must_stay_within_their_margin():
    assert [
        judge_exact("compression_ratio", each, Target(1, 0.05))[0] for each in (0.9, 0.96, 2)
    ] == [Kind.FAILED, Kind.PASSED, Kind.PASSED]
    assert [judge_exact("count", each, Target(100, 0.015))[0] for each in (102, 101, 98)] == [
        Kind.FAILED,
        Kind.PASSED,
        Kind.STALE,
    ]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("name,compression_ratio\nyolov3,0.9\n", ("yolov3", "compression_ratio", 0.9)),
        ("#old,x\nresnet50,inductor,float32,dynamic,cpp,1.5\n", ("resnet50", "speedup", 1.5)),
        ("resnet50,float32,static,default,1.5\n", ("resnet50", "speedup", 1.5)),
        (
            "add_loop_eager,instruction_count,3066000000,0.015\n\n\n",
            ("add_loop_eager", "instruction_count", 3066e6),
        ),
    ],
)
def test_upstreams_target_files_are_read(tmp_path, text, wanted):
    (path := tmp_path / "targets.csv").write_text(text)
    assert [(each.name, each.metric, each.value) for each in read_upstream_targets(path)] == [
        wanted
    ]
    path.write_text(text.replace("0.9", "0").replace("1.5", "fast").replace("3066000000", "0"))
    with pytest.raises(UsageError, match=r"targets\.csv"):
        read_upstream_targets(path)


def test_a_wrong_model_gets_no_speedup_and_a_right_one_keeps_its_samples(repo, timing):
    flags = ["--performance", "--repeat=7", "--dynamic-batch-only", "--backend=backends.py:scaled"]
    done, records = repo.bench(["mlp", "indices"], *flags)
    wrong, right = csv.DictReader((repo.root / "out.csv").open())
    assert done.code == 1 and wrong["speedup"] == "0" and not records["mlp"]["measurements"]
    assert float(right["speedup"]) > 0 and float(right["compression_ratio"]) > 0
    assert list(right)[3:9] == [
        "speedup",
        "abs_latency",
        "compilation_latency",
        "compression_ratio",
        "eager_peak_mem",
        "dynamo_peak_mem",
    ]
    assert [
        len(records["indices"]["measurements"][f"{each}_seconds"]) for each in ("eager", "compiled")
    ] == [7, 7]
    assert repo.cli("check", "-f", "out.csv").code == 1


def test_a_count_without_a_target_is_inconclusive_and_with_one_is_gated(repo, timing):
    config(
        repo,
        "output = 'cost.csv'\ngate = ['cost']\n"
        "flags = '--compile-cost --backend eager --only models.py:mlp'",
    )
    unknown = repo.nox("-s", "own", CI="true")
    assert unknown.code == 1 and "INCONCLUSIVE: " in unknown.out and "--accept" in unknown.out, (
        unknown.text
    )
    assert repo.nox("-s", "own", "--", "--accept").code == 0
    assert "GREEN" in repo.nox("-s", "own").out
    repo.write(
        "models.py", (repo.root / "models.py").read_text().replace("nn.GELU()", "*[nn.GELU()] * 9")
    )
    assert "REGRESSION mlp" in repo.nox("-s", "own").out


def test_a_failing_neighbour_does_not_keep_a_slowdown_from_failing(repo, timing):
    only = "--only models.py:mlp --only models.py:eager_raises"
    config(repo, f"output = 's.csv'\ngate = ['speedup']\nflags = '--performance -n7 {only}'")
    assert "INCONCLUSIVE mlp" in repo.nox("-s", "own").out
    ((key, speedup),) = read_results(repo.root / RESULTS / "s.json").gated_values
    update_targets(repo.root / "baselines/default/targets.csv", {key: 100 * speedup})
    done = repo.nox("-s", "own")
    assert "REGRESSION mlp" in done.out and "rounds: 2" in done.out, done.text


def test_bench_records_a_compile_cost_as_a_target(repo, timing):
    flags = ["--compile-cost", "--backend=eager"]
    assert "mlp compile_time_" in repo.bench(["mlp"], *flags, "--accept")[0].out
    models = (repo.root / "models.py").read_text()
    repo.write("models.py", models.replace("nn.GELU()", "*[nn.GELU()] * 9"))
    assert "REGRESSION mlp" in repo.bench(["mlp"], *flags)[0].out


def test_cachebench_writes_upstreams_json_or_fails(repo, timing):
    config(
        repo,
        "tool = 'cachebench'\noutput = 'cache.json'\n"
        "flags = '--mode inference --device cpu -m models.py:mlp'",
    )
    done = repo.nox("-s", "own", "--", "--float32")
    assert done.code == 0, done.text
    assert " s cold and " in done.text and "95%" not in done.text
    cold, warm, gain = json.loads((repo.root / RESULTS / "cache.json").read_text())
    assert [each["metric"]["name"] for each in (cold, gain)] == [
        "Cold compile time (s)",
        "Speedup (%)",
    ]
    assert 0 < warm["metric"]["benchmark_values"][0] < cold["metric"]["benchmark_values"][0]
    repo.write("models.py", "def mlp(): raise NotImplementedError")
    assert repo.nox("-s", "own", "--", "--backend=eager").code == 1
    assert not (repo.root / RESULTS / "cache.json").exists()


@pytest.mark.parametrize(
    ("backend", "status"),
    [("aot_eager", "pass"), (f"{FAULTS}:one_gradient_doubled", "fail_accuracy")],
)
def test_ddp_is_compared_on_two_ranks(repo, backend, status):
    config(repo, "tool = 'distributed'\noutput = 'ddp.csv'")
    done = repo.nox("-s", "own", "--", "--backend", backend)
    assert [each["status"] for each in repo.records(f"{RESULTS}/ddp.json").values()] == [
        status
    ] * 2, done.text


def test_a_test_config_runs_its_shard_and_names_what_is_missing(repo):
    tests = (
        "import pytest\n@pytest.mark.parametrize('n', range(20))\ndef test_n(n): assert n >= 0\n"
    )
    files = {
        "good": tests,
        "bad": "def test_x(): assert 0\n" + tests.replace(">= 0", "< 0"),
        "empty": "",
        "skipped": "import pytest\n" + tests.replace("assert n >= 0", "pytest.skip()"),
    }
    for name, text in files.items():
        repo.write(f"checkout/test/test_{name}.py", text)
    names = [f"test_{name}" for name in (*files, "absent")]
    runs = [
        f"tool = 'tests'\noutput = 'unit.csv'\nmodels = {names}",
        "tool = 'tests'\noutput = 'other.csv'\nneeds = ['no_such_module']\nmodels = ['test_good']",
    ]
    config(repo, *runs, suite="pytorch_tests")
    repo.write(
        "pyproject.toml",
        "[tool.compilegate]\nbuiltin_configs = true\n" + (repo.root / "pyproject.toml").read_text(),
    )
    passed = 0
    for shard in "12":
        done = repo.nox(
            "-s",
            "ci",
            "--",
            "--checkout=checkout",
            TEST_CONFIG="own",
            SHARD_NUMBER=shard,
            NUM_TEST_SHARDS="2",
        )
        records = repo.records("test/test-reports/unit.json")
        assert [each["status"] for each in records.values()] == [
            "pass",
            "fail_to_run",
            "no_signal",
            "no_signal",
            "model_fail_to_load",
        ]
        assert done.code == 1 and "need the module no_such_module" in done.out
        assert "--run other --only test_good" in done.out
        passed += records["test_good"]["measurements"]["passed"]
    assert passed == 20
    assert "Pass --checkout DIR" in repo.nox("-s", "own").out


def pytorch_like(repo, **files):
    """A checkout with what PyTorch's has: a hook that a current pytest refuses, and its lists."""
    repo.write("checkout/test/conftest.py", "def pytest_pycollect_makemodule(path): pass")
    for folder in ("dynamo", "inductor"):
        repo.write(f"checkout/test/{folder}_expected_failures/TestKnown.test_it", "")
    for folder in ("dynamo", "inductor", "compiled_autograd"):
        repo.write(f"checkout/test/{folder}_skips/TestSlow.test_it", "")
    for name, text in files.items():
        repo.write(f"checkout/test/{name}.py", text)
    config(repo, f"tool = 'tests'\noutput = 'unit.csv'\nmodels = {[*files]}", suite="pytorch_tests")
    table = (repo.root / "pyproject.toml").read_text()
    repo.write("pyproject.toml", f"[tool.compilegate]\nbuiltin_configs = true\n{table}")


def test_a_crash_or_hang_names_its_test_and_the_others_still_run(repo):
    pytorch_like(
        repo,
        test_rough="""
            import os, time
            def test_first(): pass
            def test_aborts(): os.abort()
            def test_leaves(): os._exit(0)
            def test_hangs(): os.fork(); time.sleep(600)
            def test_last(): pass
        """,
        test_broken="import no_such_module",
        test_stops="""
            import pytest
            def test_first(): pass
            def test_stops(): pytest.exit("enough", returncode=0)
        """,
    )
    done = repo.nox("-s", "own", "--", "--checkout=checkout", "--timeout=8")
    rough, broken, stops = repo.records(f"{RESULTS}/unit.json").values()
    assert done.code == 1 and rough["status"] == "crashed"
    assert rough["notes"] == [
        "3 failed, 2 passed",
        "test_aborts: killed by SIGABRT",
        "test_leaves: exited with status 0",
        "test_hangs: timed out",
    ]
    assert "in test_hangs" in (repo.root / RESULTS / rough["log"]).read_text()
    assert broken["status"] == "fail_to_run" and "no_such_module" in broken["cause"]
    assert stops["status"] == "fail_to_run" and "before the last test" in stops["cause"]


def test_a_failed_test_replays_alone_from_any_shard(repo):
    tests = """
        import pytest
        def test_pytorch_finds_its_known_failures():
            from torch.testing._internal.dynamo_test_failures import dynamo_expected_failures
            assert "TestKnown.test_it" in dynamo_expected_failures
        @pytest.mark.parametrize("n", range(10, 30))
        def test_n(n): assert n > 22
    """
    pytorch_like(repo, test_some=tests)
    shard = {"TEST_CONFIG": "own", "SHARD_NUMBER": "3", "NUM_TEST_SHARDS": "3"}
    done = repo.nox("-s", "ci", "--", "--checkout=checkout", **shard)
    replay = shlex.split(next(line for line in done.out.splitlines() if "replay:" in line))[2:]
    assert repo.nox(*replay).code == 1
    (again,) = repo.records(".compilegate/selected/own-1/unit.json").values()
    assert again["notes"][0] == "1 failed" and replay[-1].startswith("test_some::test_n[")

    known = "--only=test_some::test_pytorch_finds_its_known_failures"
    assert "; 1 passed)" in repo.nox(*replay[:-2], known).text
    assert repo.nox(*replay[:-2], "--only=test_some::test_mistyped").code == 1


def test_speed_gives_its_peer_no_cached_graph_and_checks_its_work(repo, timing):
    repo.write(
        "peer.py",
        """
        import os, sys
        cold = "fxgraph" not in os.listdir(os.environ["TORCHINDUCTOR_CACHE_DIR"])
        status = "pass" if cold and sys.argv[1] == "mlp" else "fail_to_run"
        open(sys.argv[2], "w").write(f"name,accuracy\\n{sys.argv[1]},{status}\\n")
        """,
    )
    repo.add_own_sessions()
    speed = ["-s", "speed", "--", "--suite=custom", "--peer={python} peer.py {model} {output}"]
    done = repo.nox(*speed, "--only=models.py:mlp", "--kept", "--probes=steps")
    assert done.code == 0 and done.out.count("times as fast") == 2, done.text
    assert "did not compare faint" in repo.nox(*speed, "--only=models.py:faint").text
