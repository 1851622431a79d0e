"""Merging shards, and every form of the report, the page in a real browser."""

import json
import shutil
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest

from compilegate.reports.merge import merge
from compilegate.store.results import write_results
from helpers import record, save

NASTY = "<img src=x onerror=\"document.title='run'\">|`@team`"


def report(repo, *arguments):
    done = repo.cli("report", "new", "--json=report.json", *arguments)
    return done, json.loads((repo.root / "report.json").read_text())


@pytest.fixture
def mixed(repo):
    repo.write(
        "layer/quarantine.toml",
        "[[quarantine]]\nmodel = 'flaky'\nsuite = 'suite'\nreason = 'a race'\nexpires = 2999-01-01",
    )
    old = record("old", "fail_to_run", "KeyError: 3")
    save(repo.root / "base/one/run.csv", old, record("slow"), config="one")
    for config, figure in (("one", 1), ("two", 2)):
        wrong = record(
            NASTY, "fail_accuracy", f"step 1: output: RMS error is 0.{figure}, over the bound 0.01"
        )
        others = [
            old,
            record("flaky", "fail_accuracy"),
            record("lost", "infra_error", "no disk \x07"),
        ]
        save(
            repo.root / f"new/{config}/run.csv",
            wrong,
            *others * (config == "one"),
            config=config,
            layers=[repo.root / "layer"],
        )
    samples = {
        "eager_seconds": [2, 2.2, 1.8],
        "compiled_seconds": [1, 1, 1],
        "eager_bytes": 2,
        "compiled_bytes": 1,
    }
    timed = [
        replace(record(name), measurements=samples, timings={"compile": time})
        for name, time in (("slow", 100.0), ("quick", 9.0))
    ]
    save(repo.root / "new/perf/run.csv", *timed, config="perf", task="performance")
    return repo


def test_a_missing_shard_run_or_config_fails(repo):
    save(repo.root / "new/1/a.csv", record("x"), shards=2, runs=("a", "b"))
    done, document = report(repo)
    assert (
        done.code == 1
        and document["missing"] == ["cfg-2", "cfg-1, run b"]
        and not document["can_be_base"]
    )
    save(repo.root / "new/1/b.csv", record("x"), shards=2, runs=("a", "b"))
    save(repo.root / "new/2/a.csv", record("y"), shard=2, shards=2)
    assert report(repo)[0].code == 0
    done, document = report(repo, '--matrix={"include": [{"config": "other", "shard": 1}]}')
    assert done.code == 1 and document["missing"] == ["other-1"]
    shutil.copytree(repo.root / "new/2", repo.root / "new/2-again")
    assert repo.cli("report", "new").code == 2
    assert repo.cli("report", "nowhere").code == 2


def test_leftovers_selections_and_empty_runs_do_not_make_a_green_report(repo):
    results = save(repo.root / "new/1/a.csv", record("x"), shards=2)
    save(repo.root / "new/2/a.csv", record("y"), shard=2, shards=2, versions={"torch": "1.0"})
    assert "from another run" in repo.cli("report", "new").text
    save(repo.root / "new/2/a.csv", record("y", "not_run"), shard=2, shards=2)
    assert repo.cli("report", "new").code == 1
    write_results(
        repo.root / "new/1/a.csv", replace(results, place=replace(results.place, narrowed=True))
    )
    assert report(repo, '--matrix={"include": [{"config": "cfg", "shard": 1}]}')[1]["missing"] == [
        "cfg-1"
    ]


def test_failures_are_sorted_by_what_to_do_and_grouped_by_cause(mixed, github):
    done, document = report(mixed, "--base=base", "--junit=junit.xml", "--summary", "--comment=3")
    assert done.code == 2 and "GITHUB_STEP_SUMMARY" in done.text
    mixed.env["GITHUB_STEP_SUMMARY"] = "summary.md"
    done, document = report(mixed, "--base=base", "--summary", "--comment=3")
    assert done.code == 1 and document["verdict"] == "red"
    assert {each["model"]: each["category"] for each in document["results"]} == {
        NASTY: "failed",
        "old": "on_base",
        "flaky": "quarantined",
        "lost": "infrastructure",
        "slow": "passed",
        "quick": "passed",
    }
    markdown = (mixed.root / "summary.md").read_text()
    assert f"  - `` {NASTY} `` in `one run`, `two run`" in markdown
    assert github.items["comments"][0]["body"].endswith(markdown)
    junit = ElementTree.parse(mixed.root / "junit.xml").getroot()
    assert [junit.get(each) for each in ("tests", "failures", "errors", "skipped")] == [
        "7",
        "3",
        "1",
        "1",
    ]


def test_the_page_in_a_browser(mixed, browser):
    mixed.cli("report", "new", "--base=base", "--html=report.html")
    browser.get((mixed.root / "report.html").as_uri())
    select = partial(browser.find_elements, "css selector")
    assert browser.title.startswith("compilegate: RED") and not select("img")
    assert select("#grid td")[0].text == NASTY
    assert (len(select("#speedup rect")), len(select("#compile-time rect"))) == (2, 7)
    for wanted in (["9.0", "100.0"], ["1.5", "1.5"]):
        select("#results th button")[5].click()
        assert [each.text for each in select("#results td:nth-child(6)")][-2:] == wanted
    replay = select("#cause-2 .replay")[0]
    assert not replay.is_displayed()
    select("#grid td.on_base a")[0].click()
    assert replay.text == "nox -s one-1 -- --only old"
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_two_thousand_results_can_be_filtered_and_sorted(repo, browser):
    records = [record(f"net{index:04}", graph_breaks=index) for index in range(2000)]
    save(repo.root / "new/1/run.csv", *records)
    repo.cli("report", "new", "--html=report.html")
    browser.get((repo.root / "report.html").as_uri())
    select = partial(browser.find_elements, "css selector")
    select("input[data-filters=results]")[0].send_keys("net009")
    for _ in ("ascending", "descending"):
        select("#results th button")[4].click()
    shown = [cell.text for cell in select("#results tr:not([hidden]) td:first-child")]
    assert shown == [f"net{index:04}" for index in range(99, 89, -1)]


def test_a_model_with_failed_probes_is_counted_once(tmp_path):
    probed = record("a")
    for probe in ("sizes", "values"):
        probed = probed.with_probe(record(probe, "fail_accuracy", "wrong"))
    merged = merge({tmp_path / "run.csv": save(tmp_path / "run.csv", probed, record("b"))})
    assert merged.overview()[1][1:] == [2, 1, 1]
    assert "2 of 2 compared, 1 failed" in merged.headline
