"""Configs, suites, plans and shards."""

import itertools
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.catalog.plan import make_plan
from compilegate.catalog.project import load_project
from compilegate.catalog.selection import EmptySelection
from compilegate.catalog.suites import split
from compilegate.options.derived import settings_of, spell
from compilegate.options.flags import parse_flags
from compilegate.options.table import Options
from compilegate.upstream.dashboard import KEYS, parse_tag
from compilegate_runner.protocol import DEFAULT_PROBES, Model
from helpers import ROOT, execute

PROJECT = load_project(ROOT)
ACCURACY = "--ci --accuracy --timing --explain --print-compilation-time"


def plan(config, *flags, shard=1):
    return make_plan(PROJECT, PROJECT.configs[config], shard, parse_flags(flags))


def test_plan_leaves_out_a_shard_that_a_filter_has_emptied(repo):
    said = repo.cli("plan", "cpu_inductor_timm", "--filter", "ghostnet")
    assert (said.code, said.out.count("models:")) == (0, 1)
    assert "selection is empty" in repo.cli("plan", "cpu_inductor_timm", "--filter", "zzz").text


def test_a_run_whose_only_model_is_skipped_leaves_the_shards_other_runs(repo):
    repo.write("m.py", "")
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate.suites.mine.models]
        a = { factory = "m.py:a", skip = [{ mode = "training", reason = "it has no loss" }] }
        [tool.compilegate.configs]
        cpu_inductor_mine = { modes = ["inference", "training"] }
        """,
    )
    said = repo.cli("plan", "cpu_inductor_mine")
    assert said.code == 0 and "--inference" in said.out and "--training" not in said.out, said.text
    assert "Pass --no-skip" in repo.cli("plan", "cpu_inductor_mine", "--training").text


def test_plan_prints_upstreams_spelling(repo):
    document = json.loads(repo.cli("plan", "dynamo_eager_torchbench-2", "--json").out)
    assert [" ".join(each["flags"]) for each in document["runs"]] == [
        f"{ACCURACY} --backend eager --device cuda --inference --bfloat16",
        f"{ACCURACY} --backend eager --device cuda --training --amp",
    ]
    assert document["models"] == document["runs"][0]["models"] and document["runs"][0]["env"] == {}


UPSTREAM_ACCURACY = {
    "huggingface timm torchbench": """
        dynamo_eager aot_eager inductor aot_inductor dynamic_aot_eager dynamic_inductor
        cpu_inductor cpu_inductor_freezing cpu_inductor_amp_freezing cpu_inductor_freezing_avx2
        cpu_aot_inductor_freezing dynamic_cpu_inductor
    """,
    "torchbench": """
        cpu_aot_inductor_amp_freezing dynamic_cpu_aot_inductor_freezing
        dynamic_cpu_aot_inductor_amp_freezing
    """,
}


def test_every_upstream_config_is_there_with_its_shards():
    shards = {"cachebench": 2, "pr_time_benchmarks": 1, "inductor_torchbench_smoketest_perf": 1}
    for suites, starts in UPSTREAM_ACCURACY.items():
        for start, suite in itertools.product(starts.split(), suites.split()):
            shards[f"{start}_{suite}"] = 1 if suite == "huggingface" else 2
    for start in ("inductor", "dynamo_eager"):
        shards |= {f"{start}_huggingface_perf": 5, f"{start}_timm_perf": 6}
        shards |= {f"{start}_torchbench_perf": 6}
    assert {name: PROJECT.configs[name].shards for name in shards} == shards


@pytest.mark.parametrize(
    ("config", "runs"),
    [
        (
            "dynamic_aot_eager_timm",
            {
                "inference_timm_models.csv": (
                    f"{ACCURACY} --backend aot_eager --dynamic-shapes --dynamic-batch-only "
                    "--device cuda --inference --bfloat16"
                ),
                "training_timm_models.csv": (
                    f"{ACCURACY} --backend aot_eager --dynamic-shapes --dynamic-batch-only "
                    "--device cuda --training --amp"
                ),
            },
        ),
        (
            "aot_inductor_huggingface",
            {
                "inference_huggingface.csv": (
                    f"{ACCURACY} --export-aot-inductor --device cuda --inference --bfloat16"
                )
            },
        ),
        (
            "cpu_inductor_amp_freezing_timm",
            {
                "inference_timm_models.csv": (
                    f"{ACCURACY} --inductor --device cpu --inference --amp --freezing"
                )
            },
        ),
        (
            "dynamic_cpu_aot_inductor_freezing_torchbench",
            {
                "inference_torchbench.csv": (
                    f"{ACCURACY} --export-aot-inductor --dynamic-shapes --dynamic-batch-only "
                    "--device cpu --inference --float32 --freezing"
                )
            },
        ),
        (
            "inductor_timm_perf",
            {
                "inductor_no_cudagraphs_timm_models_amp_training_cuda_accuracy.csv": (
                    "--accuracy --no-translation-validation --training --amp --backend inductor "
                    "--disable-cudagraphs --device cuda"
                ),
                "inductor_aot_inductor_timm_models_bfloat16_inference_cuda_performance.csv": (
                    "--performance --cold-start-latency --inference --bfloat16 "
                    "--export-aot-inductor --disable-cudagraphs --device cuda"
                ),
            },
        ),
    ],
)
def test_a_config_passes_the_flags_that_upstream_does(config, runs):
    planned = {run.run.output: " ".join(run.run.flags) for run in plan(config).runs}
    assert planned.items() >= runs.items()
    assert len(planned) == (21 if config.endswith("_perf") else len(runs))


OWN = """
    [tool.compilegate]
    suites.timm_models.models = { a = "models.py:mlp", b = "models.py:faint" }
    [tool.compilegate.configs.listed]
    suite = "timm_models"
    backend = "eager"
    shards = 2
    flags = ["--nopython"]
"""


def test_a_config_with_runs_lends_them_its_keys_and_a_run_of_one_shard_is_not_split(repo):
    repo.write("pyproject.toml", OWN + '    runs = [{ output = "a.csv", shard = 2 }]')
    project = load_project(repo.root)
    (run,) = make_plan(project, project.configs["listed"], 2, Options()).runs
    assert (run.models, run.options.backend, run.options.nopython) == (["a", "b"], "eager", True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('runs = [{ output = "a.csv" }, { output = "a.json" }]', "2 runs write a"),
        ('runs = [{ output = "a.csv", shard = 3 }]', "no shard 3"),
        ('runs = [{ output = "a.csv" }]\ndynamic = true', "`dynamic` does not go with `runs`"),
    ],
)
def test_runs_that_would_be_lost_or_keys_that_would_be_ignored_are_refused(repo, keys, message):
    repo.write("pyproject.toml", OWN + keys)
    with pytest.raises(UsageError, match=message):
        load_project(repo.root)


def test_a_dashboard_obeys_its_name_and_modes(repo):
    name = "dynamic_max_autotune_inductor_timm_perf"
    repo.write("pyproject.toml", f'tool.compilegate.configs.{name}.modes = ["inference"]')
    project = load_project(repo.root)
    options = [
        each.options for each in make_plan(project, project.configs[name], 1, Options()).runs
    ]
    assert {(each.mode, each.compile_mode, each.dynamic_batch_only) for each in options} == {
        ("inference", "max-autotune", True)
    }


def test_every_session_can_be_planned():
    for config in PROJECT.configs.values():
        for shard in range(1, config.shards + 1):
            assert make_plan(PROJECT, config, shard, Options()).runs


SMOKE = "inductor_torchbench_smoketest_perf"


@pytest.mark.parametrize(
    ("config", "flags", "shard", "models"),
    [
        (SMOKE, "--only DistillGPT2 --only resnet50", 1, "resnet50 DistillGPT2"),
        (SMOKE, "--filter fnet", 1, "GoogleFnet"),
        (SMOKE, "--exclude-exact resnet50 -x bert -x long", 1, "DistillGPT2 GoogleFnet"),
        ("cachebench", "--only llama", 1, "llama llama"),
        ("cachebench", "--only alexnet --training", 1, "alexnet alexnet"),
        ("inductor_torchbench", "--filter llama", 2, "llama"),
    ],
)
def test_flags_that_narrow_a_session_may_empty_some_runs(config, flags, shard, models):
    runs = plan(config, *flags.split(), shard=shard).runs
    assert [run.models for run in runs] == [[name] for name in models.split()]


@pytest.mark.parametrize("flags", ["--only llama", "--filter llama"])
def test_a_session_whose_runs_are_all_empty_is_refused(flags):
    with pytest.raises(EmptySelection):
        plan("cachebench", *flags.split(), shard=2)


@pytest.mark.parametrize(("config", "runs"), [("amp_freezing", False), ("freezing", True)])
def test_a_model_is_skipped_only_in_the_dtype_that_its_row_names(config, runs):
    (run,) = plan(f"cpu_inductor_{config}_torchbench", shard=2).runs
    assert ("hf_BigBird" in run.models) is runs


def test_a_cuda_config_on_the_cpu_follows_the_cpu_rule():
    (run,) = plan("inductor_timm", "--device=cpu").runs
    assert (run.options.mode, run.options.dtype) == ("inference", "float32")
    (run,) = plan("inductor_timm", "--device=cpu", "--training", "--backend=aot_eager").runs
    assert (run.options.mode, run.options.dtype, run.options.backend) == (
        "training",
        "float32",
        "aot_eager",
    )


@pytest.mark.parametrize(
    ("config", "flags", "steps"),
    [
        ("inductor_timm", [], 3),
        ("inductor_timm", ["--iterations=2"], 2),
        ("inductor_timm", ["--disable-cudagraphs"], 2),
        ("cpu_inductor_timm", [], 2),
        ("aot_inductor_timm", [], 2),
    ],
)
def test_a_cuda_graph_gets_a_step_in_which_it_is_replayed(config, flags, steps):
    assert {settings_of(run.options).iterations for run in plan(config, *flags).runs} == {steps}


def test_name_tokens_take_effect_on_any_device(repo):
    repo.write(
        "pyproject.toml", "[tool.compilegate.configs.dynamic_inductor_amp_freezing_avx2_timm]"
    )
    project = load_project(repo.root)
    (run,) = make_plan(project, *project.configs.values(), 1, Options()).runs
    settings = settings_of(run.options)
    assert (settings.dtype, settings.freezing, settings.dynamic, settings.isa) == (
        "amp",
        True,
        "batch",
        "avx2",
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("configs.inductor_timm = { shard = 2 }", "Did you mean 'shards'"),
        ("configs.inductor_timmm = {}", "Did you mean 'timm'"),
        ("configs.mystery = {}", "set `suite`"),
        ("configs.inductor_timm = { shards = 0 }", "whole number"),
        ("configs.inductor_timm = { modes = ['train'] }", "Did you mean 'training'"),
        ("configs.'inductor_timm-2' = {}", "does not end in"),
        ("configs = 3", "must be a table"),
        ("suites.mine.models.a = 'resnet18'", "not file.py:factory"),
        ("suites.mine.models.a = { timm = 'x', factory = 'y:z' }", "exactly one"),
        ("suites.mine.models.a = { timm = 'x', skip = [{ mode = 'training' }] }", "needs a reason"),
        ("version = 2", "Upgrade compilegate"),
        ("configs = [", "not valid TOML"),
    ],
)
def test_a_bad_table_names_its_cause(repo, table, message):
    repo.write("pyproject.toml", f"[tool.compilegate]\n{table}\n")
    with pytest.raises(UsageError, match=message):
        load_project(repo.root)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_as_people_save_it(repo, encoding):
    text = '[tool.compilegate.configs.inductor_timm]\r\n  Shards = 3.0 \r\n\r\nDEVICE = " CPU "\r\n'
    (repo.root / "pyproject.toml").write_bytes(text.encode(encoding))
    config = load_project(repo.root).configs["inductor_timm"]
    assert (config.shards, config.options.device) == (3, "cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan dynamo_eager_torchbench-3", "Did you mean 'dynamo_eager_torchbench"),
        ("bench tim", "Did you mean 'timm'"),
        ("bench timm --only mobilenetv2", "Did you mean 'mobilenetv2_100'"),
        ("bench timm --only repvgg_a2,ghostnet_100", "Repeat the flag"),
        ("bench timm -k nothing", "selection is empty"),
        ("bench timm -k (", "no regular expression"),
        ("bench timm --backnd eager", "Did you mean '--backend'"),
        ("bench timm --skip-fp64-check", "left out on purpose"),
        ("bench timm --training --inference", "not allowed with"),
        ("bench timm --total-partitions 2 --partition-id 2", "from 0 to N-1"),
        ("bench timm --pins nowhere", "not a folder"),
        ("bench timm --python nowhere", "not a program"),
        ("bench custom", "Pass --only"),
        ("bench custom --only model.py:mlp", "models.py"),
    ],
)
def test_bad_arguments_exit_2_with_a_remedy(repo, arguments, message):
    done = repo.cli(*arguments.split())
    assert done.code == 2 and message in done.text


def test_flags_can_be_spelled_back():
    flags = "--backend a.py:b --amp -dcpu --only x --only=-y --no-cache --freezing -n5 --timing"
    given_ = parse_flags(flags.split())
    assert parse_flags(list(spell(given_))) == given_


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("", "not pairs"),
        ("inference-yes", "not pairs"),
        ("inference-true-cudagraph-true", "Did you mean 'cudagraphs'"),
        ("inference-true", "selects nothing"),
        ("training-true-freezing_cudagraphs-true", "selects nothing"),
        ("inference-true-cudagraphs_low_precision-true", "selects nothing"),
        ("inference-true-inference-false", "both true and false"),
    ],
)
def test_a_dashboard_tag_that_selects_nothing_is_an_error(tag, message):
    with pytest.raises(UsageError, match=message):
        plan("inductor_timm_perf", f"--dashboard-tag={tag}")


def test_one_dashboard_key_does_not_switch_on_another():
    runs = plan(
        "inductor_timm_perf",
        "--dashboard-tag=inference-true-cudagraphs-false-freezing_cudagraphs-true",
    ).runs
    assert {each.run.variant for each in runs} == {"with_cudagraphs_freezing"}


@given(st.dictionaries(st.sampled_from(KEYS), st.booleans(), min_size=1))
def test_a_tag_means_exactly_its_true_keys(switches):
    tag = "-".join(f"{key}-{str(on).lower()}" for key, on in switches.items())
    assert parse_tag(tag) == {key for key, on in switches.items() if on}


def test_an_eager_dashboard_names_its_backend_and_says_what_it_leaves_out():
    planned = plan("dynamo_eager_timm_perf")
    assert all(
        each.run.output.startswith("eager_") and each.options.backend == "eager"
        for each in planned.runs
    )
    assert any("aot_inductor is left out" in each for each in planned.notices)
    assert all("_cpu_" in each.run.output for each in plan("inductor_timm_perf", "-dcpu").runs)


@given(
    st.lists(st.tuples(st.floats(0, 500), st.booleans()), max_size=40),
    st.integers(1, 50),
    st.randoms(),
)
def test_shards_cover_each_model_once_in_any_order(rows, count, random):
    models = [
        Model(f"m{i}", "checkout" if each else "timm", "", seconds=time_)
        for i, (time_, each) in enumerate(rows)
    ]
    parts = split(models, count)
    assert sorted(each.name for part in parts for each in part) == sorted(
        each.name for each in models
    )
    assert split(random.sample(models, len(models)), count) == parts


@pytest.mark.parametrize("suite", ["timm", "huggingface", "torchbench"])
@pytest.mark.parametrize("count", range(2, 7))
def test_shards_finish_together(suite, count):
    parts = split([each.model for each in PROJECT.suite(suite).defaults()], count)
    seconds = [sum(each.seconds for each in part) for part in parts]
    assert all(
        total <= 1.15 * sum(seconds) / count or len(part) == 1
        for total, part in zip(seconds, parts, strict=True)
    )


def test_each_half_of_torchbench_runs_without_the_checkout_and_bench_splits_alike():
    for shard in (1, 2):
        run = plan("dynamo_eager_torchbench", shard=shard).runs[0]
        assert sum(each.model.origin == "library" for each in run.selection.entries) >= 12
        assert f"--total-partitions 2 --partition-id {shard - 1}" in " ".join(run.command)


def test_every_exception_in_our_suites_has_a_reason():
    for suite in PROJECT.suites.values():
        for entry in suite.entries.values():
            model = entry.model
            special = model.dtype or model.fixed_batch or model.needs_grad or model.dynamo_config
            assert entry.reason or not (special or model.training_variant or not entry.default)
            assert model.tolerance is None


def test_listing_needs_only_nox_and_a_bare_nox_runs_nothing():
    nox = [sys.executable, "-X", "importtime", "-m", "nox"]
    listing = execute([*nox, "-l"], ROOT)
    assert "dynamo_eager_torchbench-2" in listing.out and "shard 2 of 2" in listing.out
    assert not {"torch", "requests"} & {
        line.split("|")[-1].strip() for line in listing.text.splitlines()
    }
    assert "Running session" not in (text := execute(nox, ROOT).text) and "Encoding" not in text
    for tag, wanted in (
        ("aot_eager", "aot_eager_timm-1"),
        ("timm", "inductor_timm-2"),
        ("cpu", "cpu_inductor_timm-1"),
    ):
        tagged = [
            each["session"]
            for each in json.loads(execute([*nox, "-l", "--json", "-t", tag], ROOT).out)
        ]
        assert wanted in tagged and "inductor_huggingface-1" not in tagged


@pytest.mark.parametrize(
    ("arguments", "wanted", "thorough"),
    [
        ("timm", (), ()),
        ("timm --bfloat16", ("layers",), ()),
        ("timm --amp --probes none", (), ()),
        ("timm --amp --performance", (), ()),
        ("custom --only models.py:mlp", DEFAULT_PROBES, ()),
        ("mine --only a --amp", DEFAULT_PROBES, ()),
        ("mine --only b", ("sizes",), ("sizes",)),
        ("mine --only b --probes errors", ("errors",), ("errors",)),
        ("tiny", DEFAULT_PROBES, ()),
        ("bare", (), ()),
        ("huggingface --amp", ("steps",), ("steps",)),
        ("huggingface --only models.py:mlp", ("steps",), ("steps",)),
    ],
)
def test_which_probes_run_when_none_is_named(repo, monkeypatch, arguments, wanted, thorough):
    models = "{ a = 'models.py:mlp', b = { factory = 'models.py:mlp', probes = 'sizes' } }"
    repo.write(
        "pyproject.toml",
        f"""
        [tool.compilegate]
        suites.mine.models = {models}
        suites.huggingface.probes = "steps"
        configs.bare = {{ suite = "tiny", backend = "eager", device = "cpu", probes = "none" }}
        """,
    )
    monkeypatch.chdir(repo.root)
    project, (name, *flags) = load_project(repo.root), arguments.split()
    config = project.configs[name] if name == "bare" else project.bench(name)
    (run,) = make_plan(project, config, 1, parse_flags(flags)).runs
    model = run.selection.entries[0].model
    assert (model.probes, model.thorough) == (wanted, thorough)
