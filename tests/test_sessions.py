"""Real nox sessions in a user's repository, with real torch."""

import json
import shutil
import sys
import time

import pytest

from compilegate.running import machine
from helpers import ROOT, Repo, commit, execute, torchbench_model

no_gpu = pytest.mark.skipif(machine.may_have("cuda"), reason="this is about machines with no GPU")
RESULTS = ".compilegate/results"
TABLE = """
    [tool.compilegate]
    builtin_configs = true
    suites.mine.probes = "none"
    suites.mine.models.mlp = "models.py:mlp"
    suites.mine.models.own = { checkout = "own" }
    configs.dynamo_eager_mine = {}
"""


@pytest.fixture
def with_checkout(repo, tmp_path):
    pinned = commit(
        tmp_path / "torchbench", {**torchbench_model("own"), **torchbench_model("unlisted")}
    )
    repo.write("pyproject.toml", TABLE)
    repo.write("pins/torchbench.txt", f"git+{(tmp_path / 'torchbench').as_uri()}@{pinned}")
    return repo


@no_gpu
def test_a_laptop_adapts_and_says_so_but_ci_never_does(repo):
    repo.write("pyproject.toml", TABLE)
    repo.write("pins/torchbench.txt", "0" * 40)
    done = repo.nox("-s", "dynamo_eager_mine-1")
    assert done.code == 0, done.text
    assert "PARTIAL: 1 of 2 compared, 1 not run (no cuda device" in done.out
    assert "without training" in done.out
    assert "green" not in done.text.lower()
    assert "cannot serve as a base" in repo.cli("report", RESULTS, "--base", RESULTS).text

    for flags, remedy in (([], "--device cpu"), (["--device=cpu"], "--no-checkout")):
        strict = repo.nox("-s", "dynamo_eager_mine-1", "--", *flags, CI="true")
        assert strict.code == 1 and remedy in strict.text
        assert not list((repo.root / RESULTS).rglob("*.csv")), "the earlier results must be gone"
    chosen = repo.nox("-s", "dynamo_eager_mine-1", "--", "--device=cpu", "--no-checkout", CI="true")
    assert chosen.code == 0 and "PARTIAL" in chosen.out


@no_gpu
def test_a_gpu_config_that_ran_on_the_cpu_is_partial_and_no_evidence_for_a_bump(
    with_checkout, tmp_path
):
    repo = with_checkout
    done = repo.nox("-s", "dynamo_eager_mine")
    assert done.code == 0 and "PARTIAL: 2 of 2 compared (no cuda device" in done.out, done.text
    assert done.out.rstrip().endswith("it would fail in CI, which is strict")
    assert repo.cli("report", RESULTS, CI="true").code == 1
    commit(tmp_path / "torchbench", {"later": ""})
    repo.write("pyproject.toml", TABLE.replace("true", "false"))
    commit(repo.root, {".gitignore": "__pycache__"})
    done = repo.nox("-s", "bump", "--", "torchbench")
    assert done.code == 1 and "Pass --device cpu" in done.text, done.text


def test_each_pin_set_keeps_its_own_results_and_a_filter_may_leave_a_shard_empty(repo):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate.suites.mine.models]
        first = "models.py:mlp"
        second = "models.py:mlp"
        [tool.compilegate.configs.cpu_dynamo_eager_mine]
        shards = 2
        probes = "none"
        pin_sets = ["old/pins", "new/pins"]
        """,
    )
    for each in ("old", "new"):
        (repo.root / each / "pins").mkdir(parents=True)
    done = repo.nox("-s", "cpu_dynamo_eager_mine", "--", "-k", "second")
    assert done.code == 0 and "GREEN: 2 of 2" in done.out, done.text
    assert "selection is empty" in repo.nox("-s", "cpu_dynamo_eager_mine", "--", "-k", "third").text


def test_a_pin_set_that_cannot_run_is_red_and_the_others_still_run(repo):
    suite = "[tool.compilegate]\nsuites.mine.models.a = 'models.py:mlp'\n"
    suite += "suites.mine.probes = 'none'\n"
    repo.write("pyproject.toml", suite + "configs.cpu_dynamo_eager_mine.pin_sets = ['bad', 'good']")
    repo.write("bad/torch.txt", "not a pin")
    head = commit(repo.root, {"good/.keep": ""})
    done = repo.nox("-s", "cpu_dynamo_eager_mine")
    assert done.code == 1 and "RED: 1 of 1 compared, 1 missing; 1 ungated" in done.out
    assert "Missing:\n  cpu_dynamo_eager_mine-1 with bad" in repo.cli("report", RESULTS).out
    results = json.loads(next((repo.root / RESULTS).rglob("*.json")).read_text())
    assert (results["commit"], results["dirty"]) == (head, False)
    assert results["key"] == "cpu_dynamo_eager_mine/inference_mine/good"


def test_a_clone_needs_nothing_but_nox(tmp_path):
    clone, tools, uv = tmp_path / "clone", tmp_path / "tools", [sys.executable, "-m", "uv"]
    for name in ("sessions", "benchmarks", "pins", "tools", "docs"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("noxfile.py", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)
    execute([*uv, "venv", "--python", sys.executable, tools], clone)
    execute([*uv, "pip", "install", "--python", tools, "nox"], clone)
    listed = execute([tools / "bin" / "nox", "-l", "--json", "-t", "cpu_inductor_timm"], clone)
    assert [each["session"] for each in json.loads(listed.out)][-1] == "cpu_inductor_timm-2"
    built = execute([tools / "bin" / "nox", "-s", "pr_time_benchmarks", "--install-only"], clone)
    assert built.code == 0, built.text


def test_a_wrong_backend_is_red_and_its_replay_command_works(with_checkout):
    repo = with_checkout
    done = repo.nox("-s", "dynamo_eager_mine", "--", "--device=cpu", "--backend=backends.py:scaled")
    assert (
        done.code == 1
        and "FAIL mlp: fail_accuracy" in done.out
        and "FAIL own: fail_accuracy" in done.out
    )
    records = repo.records(f"{RESULTS}/dynamo_eager_mine-1/inference_mine.json")
    assert {name: each["origin"] for name, each in records.items()} == {
        "mlp": "user",
        "own": "checkout",
    }
    replay = next(line for line in done.out.splitlines() if "replay:" in line).split()[2:]
    again = repo.nox(*replay)
    assert again.code == 1 and "RED: 1 of 1 compared, 1 failed" in again.out
    assert repo.records(f"{RESULTS}/dynamo_eager_mine-1/inference_mine.json") == records


def test_any_model_of_the_checkout_can_be_named_and_one_that_cannot_install_fails_alone(
    repo, tmp_path
):
    files = {**torchbench_model("unlisted"), **torchbench_model("needy")}
    files["torchbenchmark/models/needy/requirements.txt"] = "--pre\nsix==0.0.0\n"
    pinned = commit(tmp_path / "torchbench", files)
    repo.write("pyproject.toml", "[tool.compilegate]\nsuites.mine.pins = ['torchbench']")
    repo.write("pins/torchbench.txt", f"git+{(tmp_path / 'torchbench').as_uri()}@{pinned}")
    flags = ["bench", "mine", "-dcpu", "--backend=eager", "--output=out.csv", "--probes=none"]
    assert "Did you mean 'unlisted'" in repo.cli(*flags, "--only=unlistd").text
    assert repo.cli(*flags, "--only=unlisted", "--only=needy").code == 1
    assert [each["status"] for each in repo.records("out.json").values()] == ["pass", "infra_error"]


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (["--performance", "-n1"], 1),
        (["--performance", "-n1", "--dynamic-batch-only"], 2),
        (["--batch-size=1", "--batch-invariant"], 2),
    ],
)
def test_a_models_own_batch_of_one_grows_where_the_batch_must_vary(
    repo, timing, tmp_path, flags, size
):
    pinned = commit(tmp_path / "torchbench", torchbench_model("single", batch_size=1))
    repo.write("pyproject.toml", "[tool.compilegate]\nsuites.mine.pins = ['torchbench']")
    repo.write("pins/torchbench.txt", f"git+{(tmp_path / 'torchbench').as_uri()}@{pinned}")
    bench = ["bench", "mine", "-dcpu", "--backend=eager", "--output=out.csv", "--only=single"]
    bench.append("--probes=none")
    done = repo.cli(*bench, *flags)
    assert repo.records("out.json")["single"]["batch_size"] == size, done.text


def test_a_pass_is_reused_until_something_changes_and_is_judged_afresh(with_checkout, tmp_path):
    repo = with_checkout
    files = torchbench_model("own")
    files["torchbenchmark/__init__.py"] = (
        f"import os; assert not os.path.exists('{repo.root}/fail')"
    )
    commit_ = commit(tmp_path / "torchbench", {**files, "unique": f"{tmp_path} {time.time()}"})
    repo.write("pins/torchbench.txt", f"git+{(tmp_path / 'torchbench').as_uri()}@{commit_}")

    def reused(*flags, code=0, **env):
        done = repo.cli(
            "bench", "mine", "-dcpu", "--backend=eager", "--output=out.csv", *flags, **env
        )
        assert done.code == code, done.text
        return [name for name, each in repo.records("out.json").items() if each["reused"]]

    assert reused("--accept") == []
    assert reused("--only=own") == ["own"]
    assert reused("--only=own", "--cache", CI="true") == ["own"]
    assert reused("--only=own", CI="true") == []
    assert reused("--only=own", TORCHDYNAMO_DISABLE="1", code=1) == []
    assert reused("--only=own", ACME_UNSEEN="1") == ["own"]
    assert reused("--only=own", "--pass-env=ACME_*", ACME_SEEN="1") == []
    repo.write("fail", "")
    assert reused("--only=own", "--no-cache", code=1) == []
    (repo.root / "fail").unlink()
    assert reused("--only=own") == [], "a failure disproves the earlier pass"
    baseline = repo.root / "baselines" / "default" / "mine.csv"
    baseline.write_text(baseline.read_text().replace("pass,0,2,", "pass,0,20,"))
    assert reused(code=1) == ["own"], "the user's own model is never reused"


def test_ci_takes_any_shard_count_and_writes_upstreams_names(repo):
    table = "[tool.compilegate]\nbuiltin_configs = true\nconfigs.cpu_dynamo_eager_mine = {}\n"
    models = (
        "{ a = 'models.py:mlp', b = { factory = 'models.py:broken_graph', max_graph_breaks = 0 } }"
    )
    repo.write(
        "pyproject.toml", f"{table}suites.mine.models = {models}\nsuites.mine.probes = 'none'"
    )
    config = {"TEST_CONFIG": "cpu_dynamo_eager_mine", "NUM_TEST_SHARDS": "2"}
    done = repo.nox("-s", "ci", SHARD_NUMBER="2", **config)
    assert done.code == 1 and "over its budget of 0" in done.out and "models.py:" in done.out
    assert list(repo.records("test/test-reports/inference_mine.json")) == ["b"]
    assert "from 1 to NUM_TEST_SHARDS" in repo.nox("-s", "ci", SHARD_NUMBER="3", **config).text
    assert "Did you mean 'inductor_timm'" in repo.nox("-s", "ci", TEST_CONFIG="inductor_tim").text


def test_another_torch_is_used_as_it_is_and_filed_apart(repo):
    python = repo.cli("env", "custom").out.splitlines()[-1]
    repo.write("pins/torch.txt", "torch==2.0.0")
    done, _ = repo.bench(["mlp"], "--backend=eager", "--python", python, "--accept")
    results = json.loads((repo.root / "out.json").read_text())
    assert done.code == 0 and "but pinned at 2.0.0" in results["pins"]["torch"]
    assert (
        [each.name for each in (repo.root / "baselines").iterdir()]
        == [results["pin_set"]]
        != ["default"]
    )
    assert "but it is pinned at 2.0.0" in done.text
    repo.write("other/torch.txt", f"torch=={results['pins']['torch'].partition(',')[0]}")
    done, _ = repo.bench(["mlp"], "--backend=eager", "--python", python, "--pins=other")
    assert done.code == 0 and "pinned at" not in done.text
    assert "cannot import torch" in repo.cli("bench", "micro", "--python", sys.executable).text


def test_the_example_runs_from_a_git_url_beside_folders_of_the_same_names(tmp_path):
    source, user = tmp_path / "source", tmp_path / "user"
    for name in ("sessions", "benchmarks", "pins", "tools", "docs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    commit(
        source,
        {name: (ROOT / name).read_text() for name in ("pyproject.toml", "README.md", "LICENSE")},
    )
    shutil.copytree(ROOT / "docs" / "example", user)
    for name in ("sessions", "benchmarks"):
        (user / name).mkdir()
        (user / name / "__init__.py").write_text("raise SystemExit('the user\\'s own folder')")
    uv, tools = [sys.executable, "-m", "uv"], tmp_path / "tools"
    assert execute([*uv, "venv", "--python", sys.executable, tools], user).code == 0
    installed = execute([*uv, "pip", "install", "--python", tools, f"git+{source.as_uri()}"], user)
    assert installed.code == 0, installed.text

    def packaged():
        return {
            each for each in tools.rglob("compilegate*/**/*") if "__pycache__" not in each.parts
        }

    before = packaged()
    done = execute(
        [
            tools / "bin" / "nox",
            "-s",
            "aot_eager_mine-1",
            "dynamic_cpu_aot_eager_mine",
            "--",
            "--accept",
            "--probes=none",
        ],
        user,
    )
    assert done.code == 0 and "GREEN: 4 of 4" in done.out and "GREEN: 2 of 2" in done.out, done.text
    assert (user / "pins/locks/mine.txt").exists() and (
        user / "baselines/default/mine.csv"
    ).exists()
    assert packaged() == before
    assert "timm" not in execute([tools / "bin" / "nox", "-l"], user).out
    assert (
        execute([tools / "bin" / "compilegate", "report", RESULTS, "--html=r.html"], user).code == 0
    )


def test_the_users_project_is_installed_and_an_edit_is_seen(tmp_path):
    table = """
        [project]
        name = "mylib"
        version = "1"
        dependencies = ["torch>=2", "six"]
        [tool.setuptools]
        package-dir = { "" = "src" }
        [tool.compilegate.suites.mine]
        project = true
        models.net = { factory = "mylib:net", loss = "mylib:loss" }
    """
    repo = Repo(tmp_path / "repo", table)
    source = "import six, torch\ndef net(): return torch.nn.Linear(4, 4), (torch.ones(2, 4),)\n"
    repo.write("src/mylib.py", source + "def loss(output): return output.square().sum()\n")
    command = ["bench", "mine", "-dcpu", "--backend=aot_eager", "--training", "--probes=none"]
    assert (done := repo.cli(*command)).code == 0, done.text
    assert str(tmp_path) not in (repo.root / "pins/locks/mine.txt").read_text()
    repo.write("src/mylib.py", source + "def loss(output): return 0 * output.sum()\n")
    assert "FAIL net: no_signal" in repo.cli(*command).out


def test_init_overwrites_nothing_and_what_it_writes_can_be_planned(repo):
    repo.write("noxfile.py", "import nox\n")
    repo.write("pyproject.toml", "[project]\nname = 'mine'")
    assert "Add this to noxfile.py" in repo.cli("init").out
    assert (repo.root / "noxfile.py").read_text() == "import nox\n"
    assert (repo.root / "pyproject.toml").read_text().startswith("[project]\nname = 'mine'\n[tool.")
    files = {each: each.read_bytes() for each in repo.root.rglob("*") if each.is_file()}
    assert "wrote" not in repo.cli("init").out
    assert files == {each: each.read_bytes() for each in files}
    plan = json.loads(repo.cli("plan", "cpu_inductor_mine-1", "--json").out)
    assert (plan["models"], [run["mode"] for run in plan["runs"]]) == (
        ["tiny"],
        ["inference", "training"],
    )
    assert len(json.loads(repo.cli("matrix", "pull").out)["include"]) == 2

    done = repo.cli("doctor", CXX="no-such-compiler")
    assert done.code == 1 and "Install g++" in done.out and "pins of mine" in done.out


@pytest.mark.parametrize("before", [b"tool = { ruff = {} }", "[project]".encode("utf-16")])
def test_init_leaves_a_table_that_it_cannot_extend(repo, before):
    (repo.root / "pyproject.toml").write_bytes(before)
    done = repo.cli("init")
    assert done.code == 2 and "add this yourself" in done.text
    assert (repo.root / "pyproject.toml").read_bytes() == before
    assert not (repo.root / "pins").exists()


def test_every_command_has_help_with_examples(repo):
    listing = repo.cli("--help").out.partition("COMMAND\n")[2].partition("options:")[0]
    names = [line.split()[0] for line in listing.splitlines() if line[4:5].isalpha()]
    assert len(names) >= 15
    for name in names:
        assert f"examples:\n  compilegate {name}" in repo.cli(name, "--help").out


def test_a_model_that_needs_another_version_than_its_suite_has_fails_alone(repo):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate.suites.mine.models]
        plain = "models.py:mlp"
        needy = { factory = "models.py:mlp", requirements = ["numpy<1.20"] }
        """,
    )
    done = repo.cli("bench", "mine", "--device=cpu", "--backend=eager", "--probes=none")
    assert "it needs numpy<1.20" in done.out and "RED: 1 of 2 compared" in done.out


def test_a_shard_with_no_model_to_run_does_not_stop_the_later_ones(repo):
    table = """
        [tool.compilegate]
        suites.mine.probes = "none"
        suites.mine.models.a = { factory = "models.py:mlp", skip = [{ reason = "it is slow" }] }
        suites.mine.models.b = "models.py:mlp"
        configs.cpu_dynamo_eager_mine = { shards = 2 }
    """
    repo.write("pyproject.toml", table)
    done = repo.nox("-s", "cpu_dynamo_eager_mine")
    assert done.code and "skips every model of shard 1/2" in done.text
    ran = repo.records(f"{RESULTS}/cpu_dynamo_eager_mine-2/inference_mine.json")
    assert ran["b"]["status"] == "pass"
    assert repo.nox("-s", "cpu_dynamo_eager_mine", "--", "--filter=b").code == 0
