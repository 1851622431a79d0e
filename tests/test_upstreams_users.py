"""Upstream's config names and flags."""

import json

import pytest

from compilegate import UsageError
from compilegate.catalog.plan import make_plan
from compilegate.catalog.project import load_project
from compilegate.options.flags import REFUSED_FLAGS, parse_flags
from compilegate.options.table import Options
from compilegate.store.results import find_results
from helpers import ROOT

PROJECT = load_project(ROOT)


def runs(name):
    return make_plan(PROJECT, *PROJECT.sessions(name)[0], Options()).runs


def test_a_name_that_is_no_row_is_planned_from_its_grammar():
    (run,) = runs("dynamic_cpu_max_autotune_inductor_amp_freezing_huggingface")
    options = run.options
    assert (options.device, options.dtype, options.compile_mode) == ("cpu", "amp", "max-autotune")
    assert options.freezing and options.dynamic_batch_only and options.translation_validation


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("inductor_torchbench_perf_cuda_h100-6", "_cuda_h100_performance"),
        ("inductor_timm_perf_rocm_mi300", "_rocm_performance"),
        ("inductor_huggingface_perf_cpu_x86_zen", "_cpu_x86_zen_performance"),
        ("inductor_timm_perf_compare", "training_timm_models"),
    ],
)
def test_upstreams_present_names_write_upstreams_files(name, ending):
    last = runs(name)[-1]
    assert last.name.endswith(ending) and last.options.task == "performance"


@pytest.mark.parametrize("name", ["inductor_tim", "inductor_timm-3", "inductr_timm_perf"])
def test_a_name_outside_the_grammar_is_still_an_error(name):
    with pytest.raises(UsageError, match="Did you mean"):
        PROJECT.sessions(name)


def test_a_dashboard_profiles_only_its_timed_runs(monkeypatch):
    monkeypatch.setenv("EXPORT_PROFILER_TRACE", "1")
    asked = {
        (run.options.task, run.options.export_profiler_trace) for run in runs("inductor_timm_perf")
    }
    assert asked == {("accuracy", False), ("performance", True)}


def test_upstreams_underscores_are_understood():
    options = parse_flags(["--batch_size", "3", "--cold_start_latency", "--dashboard", "-f"])
    assert (options.batch_size, options.cold_start_latency, options.fast) == (3, True, True)


def test_each_flag_that_is_left_out_is_refused_with_its_reason():
    for flag, reason in REFUSED_FLAGS.items():
        with pytest.raises(UsageError) as error:
            parse_flags([flag])
        assert reason in str(error.value)


def test_ci_runs_an_unlisted_name_with_channels_last_and_compiled_autograd(repo):
    repo.write(
        "laid_out.py",
        """
        import torch

        class Net(torch.nn.Conv2d):
            def forward(self, x):
                assert not (x.is_contiguous() or self.weight.is_contiguous())
                return super().forward(x)

        def net():
            return Net(3, 4, 3), (torch.randn(2, 3, 8, 8),)
        """,
    )
    flags = ["--only=laid_out.py:net", "--training", "--channels-last", "--compiled-autograd"]
    flags.append("--probes=none")
    done = repo.nox("-s", "ci", "--", *flags, TEST_CONFIG="cpu_aot_eager_custom")
    assert done.code == 0, done.text
    results = json.loads((repo.root / "test/test-reports/training_custom.json").read_text())
    counters = results["models"][0]["counters"]
    assert (counters["autograd_captures"], counters["recompiles"]) == (1, 0)
    (run,) = find_results([repo.root / "test"]).values()
    assert run.replay("net").startswith("env TEST_CONFIG=cpu_aot_eager_custom nox -s ci -- ")


def test_a_timed_run_exports_a_trace_of_both_sides(repo, timing):
    done, _ = repo.bench(["mlp"], "--performance", "--backend=eager", "--export-profiler-trace")
    trace = json.loads((repo.root / "profiler_traces" / "out_mlp.json").read_text())
    assert done.code == 0 and {"eager", "compiled"} <= {e.get("name") for e in trace["traceEvents"]}
