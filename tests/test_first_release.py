"""Files that the first release wrote, with the fixture models and `table.toml`, open whole."""

import json
import shutil

import pytest

from compilegate import check_csv
from compilegate.catalog.project import load_project
from compilegate.envs.installer import Installer
from compilegate.envs.locks import lock_for
from compilegate.reports.merge import merge
from compilegate.running.workspace import needs_of
from compilegate.store.accept import accept
from compilegate.store.results import find_results, write_results
from compilegate.store.targets import read_targets
from helpers import FIXTURES

OLD = FIXTURES / "first_release"
RUNS = find_results([OLD / "results"])


@pytest.fixture
def old(repo):
    shutil.copytree(OLD, repo.root, dirs_exist_ok=True)
    (repo.root / "table.toml").replace(repo.root / "pyproject.toml")
    return repo


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("csv", RUNS, ids=lambda csv: csv.parent.name)
def test_results_written_again_keep_every_key_and_value(tmp_path, csv):
    write_results(tmp_path / csv.name, RUNS[csv])
    again, before = (
        json.loads(p.with_suffix(".json").read_text()) for p in (tmp_path / csv.name, csv)
    )
    assert holds(again, before) and (tmp_path / csv.name).read_text() == csv.read_text()


@pytest.mark.parametrize("csv", RUNS, ids=lambda csv: csv.parent.name)
def test_results_get_the_verdict_that_they_had(csv):
    verdict = check_csv(csv, baselines=[OLD / "baselines"], strict=True)
    assert [each.word for each in verdict.findings] == [each.word for each in RUNS[csv].findings]
    assert verdict.word == "green"


def test_results_serve_as_a_base_with_their_figures():
    assert merge(RUNS, RUNS).can_be_base
    wrong = next(run for run in RUNS.values() if run.place.config == "wrong")
    cause = wrong.records["mlp"].causes[0]
    assert f"is {cause.error:.3g}, over the bound {cause.bound:.3g}" in cause.text


def test_the_table_lock_targets_and_baselines_need_no_change(old):
    project = load_project(old.root)
    assert (
        "torch"
        in lock_for(needs_of(project, project.suite("mine")), Installer(), strict=True).versions()
    )
    assert [key.metric for key in read_targets(project.baselines / "default/targets.csv")] == [
        "compression_ratio"
    ]
    assert accept(list(RUNS.values()), [project.baselines]).diff == ""


def test_known_failures_are_still_known_when_they_happen_again(old):
    done = old.nox("-s", "cpu_dynamo_eager_mine", "wrong", CI="true")
    assert done.code == 0 and "2 excused" in done.out and "3 excused" in done.out, done.text
