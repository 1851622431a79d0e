"""What the runner makes of right and wrong results, with real torch in the pinned env."""

import json
import platform
import re
from pathlib import Path

import pytest

from compilegate.support.cache import cache_directory
from helpers import FAULTS

SOUND = ["mlp", "keywords", "conv_net", "attention", "faint", "uneven_rows", "masked", "partly_nan"]
SOUND += ["no_fp64", "noisy", "near_tie", "mutating", "strided"]


def statuses(records):
    return {name: each["status"] for name, each in records.items()}


def test_other_rounding_passes_and_the_oracle_is_recorded(repo):
    done, records = repo.bench(SOUND, "--backend=backends.py:other_rounding")
    assert statuses(records) == dict.fromkeys(SOUND, "pass"), done.text
    assert done.code == 0 and "GREEN: 13 of 13" in done.out
    assert records["mlp"]["oracle"] == "floor"
    assert "differ by a tie" in records["near_tie"]["notes"][-1]


def test_one_wrong_element_is_caught_on_any_scale(repo):
    models = [
        "mlp",
        "faint",
        "uneven_rows",
        "masked",
        "partly_nan",
        "no_fp64",
        "noisy",
        "indices",
        "near_tie",
        "queued",
    ]
    done, records = repo.bench(models, "--backend=backends.py:one_element")
    assert statuses(records) == dict.fromkeys(models, "fail_accuracy"), done.text
    assert done.code == 1
    assert records["mlp"]["oracle"] == records["no_fp64"]["oracle"] == "fp64+nudged"
    assert records["noisy"]["oracle"] == "eager+nudged"
    assert "other random numbers" in records["noisy"]["notes"][0]
    assert re.search(
        r"step 1: output: .*error.* is [\d.e-]+, over the bound [\d.e-]+", records["mlp"]["cause"]
    )
    assert (
        "replay: compilegate bench custom --device cpu --probes none "
        "--backend backends.py:one_element --only models.py:faint" in done.out
    )


def test_code_that_keeps_its_first_inputs_is_caught(repo):
    models = ["mlp", "tokens", "strided"]
    _, records = repo.bench(models, f"--backend={FAULTS}:stale_inputs")
    assert statuses(records) == dict.fromkeys(models, "fail_accuracy")
    assert all(each["cause"].startswith("step 2: output") for each in records.values())


def test_the_weights_behind_a_function_are_compared(repo):
    models = ["closure", "method", "hidden_weights"]
    _, sound = repo.bench(models, "--training", "--backend=backends.py:other_rounding")
    assert statuses(sound) == dict.fromkeys(models, "pass")
    _, wrong = repo.bench(models, "--training", f"--backend={FAULTS}:one_gradient_doubled")
    assert [record["cause"][:12] for record in wrong.values()] == ["gradient of "] * 3


def test_batch_invariance_that_compared_nothing_is_no_pass(repo):
    _, records = repo.bench(["batch_last"], "--backend=eager", "--batch-invariant")
    assert statuses(records) == {"batch_last": "no_signal"}


def test_dtype_shape_nan_positions_and_mutated_inputs_count(repo):
    _, records = repo.bench(
        ["mlp", "indices", "partly_nan", "mutating"], "--backend=backends.py:by_model"
    )
    assert set(statuses(records).values()) == {"fail_accuracy"}
    assert "dtype" in records["mlp"]["cause"]
    assert "shape" in records["indices"]["cause"]
    assert "NaN" in records["partly_nan"]["cause"]
    assert "input 0" in records["mutating"]["cause"]


def test_lost_updates_of_buffers_are_caught_in_training(repo):
    _, records = repo.bench(
        ["conv_net", "mlp"], "--training", "--backend=backends.py:mutation_lost"
    )
    assert statuses(records) == {"conv_net": "fail_accuracy", "mlp": "pass"}
    assert records["conv_net"]["cause"].startswith("buffer norm.")


def test_nan_in_both_does_not_excuse_the_rest_in_bfloat16(repo):
    _, records = repo.bench(
        ["partly_nan", "mlp"],
        "--bfloat16",
        "--backend=backends.py:adjustable",
        "--backend-option=factor=0.5",
    )
    assert set(statuses(records).values()) == {"fail_accuracy"}


def test_what_could_not_have_failed_is_no_pass(repo):
    wanted = {
        "dead": "no_signal",
        "dead_but_for_its_mask": "no_signal",
        "all_nan": "no_signal",
        "simplex": "pass",
        "never_captured": "no_graph",
        "unrepeatable": "eager_two_runs_differ",
        "eager_raises": "eager_1st_run_fail",
        "unsupported": "model_fail_to_load",
        "not_a_pair": "eager_fail_to_run",
        "no_such_factory": "eager_fail_to_run",
        "scatter": "pass",
        "numpy_noise": "pass",
        "broken_graph": "pass",
        "outruns_the_limit": "fell_back",
        "mlp": "no_signal",
        "weights_outside_every_graph": "pass",
    }
    done, records = repo.bench(wanted, "--backend=eager", "--explain", "--freezing")
    assert statuses(records) == wanted
    assert done.code == 1
    assert "(module, inputs)" in records["not_a_pair"]["cause"]
    assert records["scatter"]["oracle"] == "bitwise"
    assert records["mlp"]["cause"] == "freezing had no effect"
    assert records["broken_graph"]["counters"]["breaks"] == 1
    assert "torch._dynamo.graph_break()" in (repo.root / "out_graph_breaks.csv").read_text()


def test_a_dynamic_run_tries_a_second_batch_size_and_counts_recompiles(repo):
    flags = ["--dynamic-shapes", "--dynamic-batch-only"]
    _, records = repo.bench(
        ["mlp", "specialising", "square_mask"],
        *flags,
        "--backend=backends.py:wrong_at_the_second_batch_size",
    )
    assert "set dynamic_dims" in records.pop("square_mask")["cause"]
    assert records["mlp"]["cause"].startswith("step 3: output")
    assert [each["counters"]["recompiles"] for each in records.values()] == [0, 1]
    assert "len(x) == 4" in records["specialising"]["failed_guards"][0]["code"]
    settings = json.loads((repo.root / "out.json").read_text())["settings"]
    assert not settings["translation_validation"]


def test_a_dynamic_run_in_16_bits_passes_layers(repo):
    flags = ["--dynamic-shapes", "--dynamic-batch-only", "--bfloat16", "--probes=layers"]
    _, records = repo.bench(["mlp"], *flags, "--backend=aot_eager")
    (layers,) = records["mlp"]["probes"]
    assert layers["status"] == "pass" and layers["measurements"]["tried"], layers["causes"]


def test_translation_validation_names_a_guard_that_is_unsound(repo):
    flags = ["--dynamic-shapes", "--dynamic-batch-only", "--translation-validation"]
    _, records = repo.bench(["specialising", "with_unsound_guards"], *flags, "--backend=eager")
    assert records["specialising"]["status"] == "pass"
    assert "translation validation failed" in records["with_unsound_guards"]["cause"]
    log = (repo.root / records["with_unsound_guards"]["log"]).read_text()
    assert "size()[0]" in log.partition("Failed Source Expressions")[2]


@pytest.mark.parametrize("mode", ["--inference", "--training"])
def test_a_model_that_refuses_one_sample_more_is_checked_on_twice_the_batch(repo, mode):
    flags = ["--dynamic-shapes", "--dynamic-batch-only", "--probes=none", mode]
    _, right = repo.bench(["in_pairs"], *flags, "--backend=aot_eager")
    assert statuses(right) == {"in_pairs": "pass"}
    faulty = "--backend=backends.py:wrong_at_the_second_batch_size"
    _, wrong = repo.bench(["in_pairs"], *flags, faulty)
    assert wrong["in_pairs"]["cause"].startswith("step 3: output")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
def test_avx2_restricts_the_generated_code_and_leaves_no_trace_in_later_runs(repo):
    _, restricted = repo.bench(["mlp"], "--inductor", "--isa=avx2", "--freezing")
    assert restricted["mlp"]["effects"]["isa"] == "avx2"
    assert restricted["mlp"]["effects"]["frozen_parameters"] > 0
    assert repo.bench(["mlp"], "--inductor")[1]["mlp"]["status"] == "pass"


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc/cpuinfo")
def test_an_instruction_set_runs_where_the_cpu_has_it_and_is_named_where_not(repo):
    done = repo.cli(
        "bench", "custom", "-dcpu", "--backend=eager", "--isa=avx512", "--only=models.py:mlp"
    )
    if "avx512bw" in Path("/proc/cpuinfo").read_text():
        assert done.code == 0, done.text
    else:
        assert done.code == 2 and "needs a CPU with avx512" in done.text


def test_inductor_trains_without_a_false_alarm(repo):
    (cache := repo.root / "my cache").symlink_to(cache_directory())  # Inductor splits at spaces
    done, records = repo.bench(
        ["conv_net"], "--inductor", "--training", COMPILEGATE_CACHE=str(cache)
    )
    assert statuses(records) == {"conv_net": "pass"}, done.text
    assert records["conv_net"]["oracle"].startswith("fp64")
