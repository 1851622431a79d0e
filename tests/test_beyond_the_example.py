"""Probes, cases, a library's own tests and triage, from the command line."""

import json
import shutil
import subprocess

import pytest

from helpers import FIXTURES


@pytest.fixture
def repo(repo):
    shutil.copy(FIXTURES / "faulty.py", repo.root)
    return repo


def test_a_crash_in_one_probe_loses_no_other_and_can_be_accepted_alone(repo):
    flags = ["--backend=faulty.py:aborts_on_zeros", "--probes=values,sizes"]
    done, records = repo.bench(["mlp"], *flags)
    statuses = {probe["name"]: probe["status"] for probe in records["mlp"]["probes"]}
    assert statuses == {"values": "crashed", "sizes": "pass"}, done.text
    assert "probe values, input 0 all zeros: killed by SIGABRT" in done.out
    assert "--probes values --only models.py:mlp" in done.out and done.code == 1
    assert repo.cli("accept", "out.csv", "--accept-failures").code == 0
    with (repo.root / "faulty.py").open("a") as file:
        file.write("\n_first = aborts_on_zeros\n")
        file.write("aborts_on_zeros = lambda graph, x: _first(odd_sizes(graph, x), x)\n")
    done, _ = repo.bench(["mlp"], *flags)
    regressions = done.out.partition("Known failures")[0]
    assert "probe sizes" in regressions and "probe values" not in regressions, done.text


def test_a_models_time_includes_the_process_that_crashed(repo):
    with (repo.root / "faulty.py").open("a") as file:
        file.write("\nimport time\ndef slow(graph, x):\n    run = aborts_on_zeros(graph, x)\n")
        file.write(
            "    return lambda *a: (time.sleep(0 if all(t.any() for t in a) else 5), run(*a))[1]\n"
        )
    _, records = repo.bench(["mlp"], "--backend=faulty.py:slow", "--probes=values,scalars")
    assert records["mlp"]["status"] == "crashed" and records["mlp"]["timings"]["total"] > 5


def test_budgets_hold_across_cases_and_a_batch_of_one_may_stay(repo):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate]
        configs.dynamic_cpu_dynamo_eager_mine = { exclude = ["lengths"] }
        configs.cpu_dynamo_eager_mine = {}
        suites.mine.models.lengths = { factory = "models.py:two_lengths", max_recompiles = 0 }
        suites.mine.probes = "none"
        suites.mine.models.single = "mylib:one_sample"
        """,
    )
    repo.write("src/mylib/__init__.py", "from models import one_sample\n")
    done = repo.nox("-s", "cpu_dynamo_eager_mine-1")
    assert "FAIL lengths" in done.out and "recompile at models.py" in done.out, done.text
    assert "GREEN: 1 of 1" in repo.nox("-s", "dynamic_cpu_dynamo_eager_mine-1").out


def test_a_librarys_own_tests_are_one_config_row(repo):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate.configs.mine]
        pytest = ["checks"]
        requirements = ["pytest-xdist"]
        """,
    )
    repo.write(
        "checks/test_it.py",
        """
        import pytest, torch
        from compilegate.testing import assert_compiles

        @pytest.mark.parametrize("backend", ["eager", "faulty.py:wrong_sin"])
        def test_sine(backend):
            assert_compiles(lambda x: torch.sin(x), torch.randn(4, 8), backend=backend, probes=[])
        """,
    )
    done = repo.nox("-s", "mine-1")
    (cause,) = repo.records(".compilegate/results/mine-1/pytest.json")["checks/test_it"]["causes"]
    assert done.code == 1 and len(cause["tests"]) == 1 and "wrong_sin" in cause["tests"][0], (
        done.text
    )


def reproducer(repo):
    (folder,) = repo.root.glob(".compilegate/triage-*")
    python = repo.cli("env", "custom").out.splitlines()[-1]
    ran = subprocess.run([python, "reproduce.py"], cwd=folder, capture_output=True, text=True)
    return folder, json.loads((folder / "findings.json").read_text()), ran


def test_triage_takes_a_results_folder_to_a_line_and_a_script(repo):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate]
        suites.mine.probes = "none"
        suites.mine.models = { buried = "models.py:buried", sound = "models.py:mlp" }
        configs.vendor = { suite = "mine", device = "cpu", backend = "faulty.py:wrong_cumsum" }
        """,
    )
    red = repo.nox("-s", "vendor-1")
    assert "triage: compilegate triage vendor-1 --inference --only buried" in red.out, red.text
    done = repo.cli("triage", ".compilegate/results")
    assert done.code == 1 and "`cumsum` in the module `7` at `models.py:" in done.out, done.text
    assert "The first stage to fail is your own backend, `faulty.py:wrong_cumsum`" in done.out
    folder, findings, ran = reproducer(repo)
    assert findings["reproduced"] and len(findings["ops"]) == 1 and "AssertionError" in ran.stderr
    assert len((folder / "reproduce.py").read_text().splitlines()) <= 50
    assert not (folder / "inputs.pt").exists() and any(folder.glob("trace/*.log"))
    assert (folder / "report.md").read_text().strip() == done.out.strip()


def test_triage_finds_a_fault_that_needs_the_users_own_dynamic_mark(repo):
    backend = "--backend=faulty.py:wrong_dynamic_cumsum"
    done = repo.cli("triage", "custom", "--only=models.py:marked", "-dcpu", backend)
    _, findings, ran = reproducer(repo)
    assert findings["culprit"]["code"] == "y = y.cumsum(1)", done.text
    assert len(findings["ops"]) == 1 and "AssertionError" in ran.stderr


def test_triage_shrinks_a_crash(repo):
    flags = ["--only=models.py:buried", "-dcpu", "--backend=faulty.py:aborting_cumsum"]
    done = repo.cli("triage", "custom", *flags)
    _, findings, ran = reproducer(repo)
    assert findings["culprit"]["code"] == "y = y.cumsum(1)" and ran.returncode == -6, done.text


def test_triage_names_the_nearest_target(repo):
    done = repo.cli("triage", "tim", "--only=x")
    assert done.code == 2 and "Did you mean 'timm'" in done.text
