"""What each release stored, with the fixture models and its `table.toml`, opens whole."""

import json
import shutil

import pytest

from compilegate import check_csv
from compilegate.catalog.project import load_project
from compilegate.gate.judge import Kind
from compilegate.reports import trends
from compilegate.reports.merge import merge
from compilegate.store import history
from compilegate.store.accept import accept
from compilegate.store.results import find_results, write_results
from compilegate.store.targets import read_targets
from helpers import FIXTURES, verdict_of

FIRST, SECOND = FIXTURES / "first_release", FIXTURES / "second_release"
RUNS = {**find_results([FIRST / "results"]), **find_results([SECOND / "results"])}
each_run = pytest.mark.parametrize("csv", RUNS, ids=lambda csv: f"{csv.parts[-4]}-{csv.parts[-2]}")


def project_of(repo, release):
    shutil.copytree(release, repo.root, dirs_exist_ok=True)
    (repo.root / "table.toml").replace(repo.root / "pyproject.toml")
    return load_project(repo.root)


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@each_run
def test_results_written_again_keep_every_value(tmp_path, csv):
    write_results(tmp_path / csv.name, RUNS[csv], verdict_of(RUNS[csv]).word)
    again, before = (
        json.loads(p.with_suffix(".json").read_text()) for p in (tmp_path / csv.name, csv)
    )
    run, model = RUNS[csv], before["models"][0]["name"]
    assert run.replay(model).startswith(" ".join(before["place"].pop("replay")))
    assert [entry.pop("cause") for entry in before["models"]] == [m.cause for m in run.models]
    assert len(before.pop("budgets")) == len(run.budgets)
    for key in ("version", "targets"):
        before.pop(key, None)
    assert holds(again, before) and (tmp_path / csv.name).read_text() == csv.read_text()
    assert list(find_results([tmp_path]).values()) == [run]


@each_run
def test_results_get_the_words_that_they_had(csv):
    verdict = check_csv(csv, baselines=[csv.parents[2] / "baselines"])
    assert [found.word for found in verdict.findings] == [
        found.word for found in RUNS[csv].findings
    ]
    assert verdict.exit_code == 0


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release.name)
def test_results_serve_as_a_base_with_their_figures_and_targets(release):
    runs = find_results([release / "results"])
    assert merge(runs, runs).can_be_base
    by_config = {run.place.config: run for run in runs.values()}
    cause = next(
        model.causes[0]
        for model in by_config["wrong"].models
        if model.causes[:1] and model.causes[0].error
    )
    assert f"is {cause.error:.3g}, over the bound {cause.bound:.3g}" in cause.text
    stored = read_targets(release / "baselines" / "default" / "targets.csv")
    for key, target in stored.items():
        assert by_config["timed"].targets["mlp"][key.metric] == pytest.approx(target, abs=0.002)


def test_a_known_failure_without_figures_is_in_doubt_until_it_is_accepted_again(repo):
    layers, csv = [project_of(repo, FIRST).baselines], FIRST / "results/wrong-1/inference_mine.csv"
    verdict = check_csv(csv, baselines=layers, strict=True)
    assert (verdict.word, verdict.exit_code) == ("inconclusive", 1)
    assert accept([RUNS[csv]], layers).refused
    accept([RUNS[csv]], layers, allow_failures=True)
    assert check_csv(csv, baselines=layers, strict=True).word == "green"


def test_an_old_count_of_breaks_asks_for_one_accept_and_known_failures_stay_known(repo):
    project_of(repo, SECOND)
    session = ["-s", "cpu_dynamo_eager_mine", "--", "--only=mlp", "--only=broken_graph"]
    done = repo.nox(*session, "--probes=none")
    assert done.code == 0 and "1 stale" in done.out and "accept` once" in done.out, done.text
    assert repo.cli("accept", ".compilegate/selected").code == 0
    csv = next(repo.root.glob(".compilegate/selected/*/inference_mine.csv"))
    assert repo.cli("check", "-f", csv, "--strict").code == 0
    table = (repo.root / "baselines/default/mine.csv").read_text()
    assert table.startswith("# compilegate baseline format 2") and "upstream" not in table
    done = repo.nox("-s", "wrong", "--", "--only=probed")
    assert done.code == 0 and "1 excused" in done.out, done.text


def test_a_row_of_the_old_meaning_survives_an_accept_of_others_and_still_gates(repo):
    layers = [project_of(repo, SECOND).baselines]
    csv = repo.root / "results/cpu_dynamo_eager_mine-1/inference_mine.csv"
    accept([RUNS[SECOND / "results/wrong-1/inference_mine.csv"]], layers)
    path = layers[0] / "default" / "mine.csv"
    assert "upstream_graph_breaks" in path.read_text()
    assert check_csv(csv, baselines=layers, strict=True).exit_code == 0
    path.write_text(path.read_text().replace(",3\n", ",2\n"))
    assert Kind.FAILED in {found.kind for found in check_csv(csv, baselines=layers).findings}


def test_history_opens_with_every_figure():
    entries = list(history.entries(SECOND / "history"))
    commits = list({entry.commit.id: entry.commit for entry in entries}.values())
    values = {
        (series.model, metric.title): point.value
        for series in trends.trends_of(commits, entries).series
        for metric in trends.METRICS
        for _, point in series.points_of(metric)
    }
    assert len(entries) == 3 and values["broken_graph", "graph breaks"] == 3
    assert values["mlp", "compile cost"] == 88840 and values["mlp", "memory"] > 0
    assert values["mlp", "speedup"].speedup == pytest.approx(0.994, abs=0.001)
