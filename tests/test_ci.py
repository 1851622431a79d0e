"""The matrix, the workflows, and the GitHub client."""

import json
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from compilegate import CompilegateError, UsageError
from compilegate.catalog.project import load_project
from compilegate.ci.github import GitHub
from compilegate.cli import submit
from compilegate.cli.matrix import matrix
from compilegate.reports.merge import merge
from compilegate.reports.text import as_annotations
from compilegate.store.targets import Key
from compilegate_runner.records import Site
from helpers import ROOT, commit, execute, git, record, save

PROJECT = load_project(ROOT)


def sessions(rows):
    return [each["session"] for each in rows]


def test_pull_requests_run_cpu_configs_on_free_runners(monkeypatch):
    rows = matrix(PROJECT, ["pull"])
    assert {PROJECT.configs[each["config"]].options.device for each in rows} == {"cpu"}
    assert {each["runner"] for each in rows} == {"ubuntu-latest"}
    assert {"config": "cpu_inductor_timm", "shard": 2, "num_shards": 2}.items() <= rows[2].items()
    monkeypatch.setenv("COMPILEGATE_RUNNER_CPU", "big")
    assert matrix(PROJECT, ["pull"])[0]["runner"] == "big"


def test_labels_and_a_selected_list_match_exactly():
    labels = ["bug", "test-config/inductor_timm", "Test-config/inductor_huggingface"]
    assert len(matrix(PROJECT, ["periodic"], labels)) == 3
    assert sessions(matrix(PROJECT, ["periodic"], labels, " Inductor_Timm, ")) == [
        "inductor_timm-1",
        "inductor_timm-2",
    ]
    assert matrix(PROJECT, ["pull"], labels) == matrix(PROJECT, ["pull"])  # another workflow's
    for arguments in (
        (["periodc"],),
        (["periodic"], ["test-config/timm"]),
        (["periodic"], labels, "aot_eager_timm"),
    ):
        with pytest.raises(UsageError, match="unknown"):
            matrix(PROJECT, *arguments)


def test_a_config_with_pin_sets_has_a_row_for_each(repo):
    repo.write(
        "pyproject.toml",
        "[tool.compilegate.configs.inductor_timm]\npin_sets = ['pins/cu126', 'pins/cu130']",
    )
    rows = json.loads(repo.cli("matrix", "pull").out)["include"]
    assert [each["pins"] for each in rows] == ["pins/cu126", "pins/cu130"] and rows[0][
        "id"
    ] != rows[1]["id"]


def test_a_hyphenated_ciflow_tag_is_filtered_by_its_pull_requests_labels(repo, github):
    github.items["labels"] += [{"name": "other"}] * 120 + [
        {"name": "test-config/inductor_huggingface"}
    ]
    repo.write("event.json", '{"ref": "refs/tags/ciflow/inductor-periodic/12"}')
    rows = json.loads(repo.cli("matrix", "periodic", "--event=event.json").out)["include"]
    assert sessions(rows) == ["inductor_huggingface-1"]


def test_no_workflow_interpolates_into_a_script():
    scripts = 0
    for path in (ROOT / ".github").rglob("*.yml"):
        for found in re.finditer(
            r"^( *(?:- )?)run:(.*(?:\n(?:\1 |\s{10}).*)*)", path.read_text(), re.MULTILINE
        ):
            scripts += 1
            assert "${{" not in found[2], path
    assert scripts >= 6


def test_one_comment_updates_itself_beyond_the_first_page(github):
    client = GitHub(sleep=lambda _: None)
    github.items["comments"] += [{"id": each + 1, "body": "> <!-- mark -->"} for each in range(150)]
    for body in ("first", "é\n" * 70_000, "last", "last"):
        client.set_comment(7, "<!-- mark -->", body)
    assert [each["body"] for each in github.items["comments"][150:]] == ["<!-- mark -->\nlast"]
    assert [method for method, _ in github.requests if method != "GET"] == [
        "POST",
        "PATCH",
        "PATCH",
    ]


def test_rate_limits_are_waited_out_as_documented(github):
    waits = []
    github.refusals += [
        (403, {"message": "You have exceeded a secondary rate limit"}),
        (429, {}, {"retry-after": 7}),
        (403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 100}),
        (503, {}),
    ]
    assert GitHub(sleep=waits.append).labels(1) == []
    assert waits == [60, 7, pytest.approx(100, abs=5), 8]


def test_a_lost_reply_makes_no_second_pull_request(github):
    github.lose_next_reply = True
    assert (
        GitHub(sleep=lambda _: None).set_pull_request("bump/x", "main", "title", "body") == "item/1"
    )
    assert len(github.items["pulls"]) == 1


def test_a_refused_token_is_named_but_not_shown(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "another-token")
    with pytest.raises(UsageError, match=r"401.*wrong or has expired") as error:
        GitHub().labels(1)
    assert "another-token" not in str(error.value) and len(github.requests) == 1


def test_submitting_without_slurm_says_so(repo):
    done = repo.cli("submit", "cpu_inductor_timm", PATH="")
    assert done.code == 2 and "slurm" in done.text.lower()


WORKFLOWS = [
    *(ROOT / ".github" / "workflows").glob("*.yml"),
    ROOT / "sessions" / "compilegate" / "cli" / "templates" / "workflow.yml",
]


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_every_job_has_a_time_limit_and_pinned_actions_and_the_report_always_runs(path):
    text = path.read_text()
    assert text.count("runs-on:") == text.count("timeout-minutes:")
    assert all(re.fullmatch("[0-9a-f]{40}", at) for at in re.findall(r"uses: \S+@(\S+)", text))
    assert ("\n  report:" in text) == bool(re.search(r"report:\n.*\n    if: always\(\)", text))


def test_the_report_fails_when_planning_did(repo):
    save(repo.root / "results" / "run.csv", record("a"))
    done = repo.cli("report", "results", "--matrix=")
    assert done.code == 2 and "planning failed" in done.text


def test_a_fresh_fork_leaves_out_what_cannot_run_and_its_report_says_so(repo):
    periodic = json.loads(repo.cli("matrix", "periodic", "--runnable").out)
    assert {each["runner"] for each in periodic["include"]} == {"ubuntu-latest"}
    assert any(each.startswith("pr_time_benchmarks: ") for each in periodic["left_out"])
    nightly = repo.cli("matrix", "nightly", "--runnable").out
    done = repo.cli("report", "nowhere", "--matrix", nightly, CI="true")
    assert done.code == 0 and "no cuda runner" in done.out and "PARTIAL" in done.out


def test_a_named_runner_brings_its_jobs_back(repo):
    done = repo.cli("matrix", "nightly", "--runnable", COMPILEGATE_RUNNER_CUDA="mine")
    assert {(job["runner"], job["timeout"]) for job in json.loads(done.out)["include"]} == {
        ("mine", 720),
        ("mine", 240),
    }


def test_a_config_that_is_asked_for_is_never_left_out_in_silence(repo):
    done = repo.cli("matrix", "periodic", "--runnable", "--selected=inductor_timm")
    assert done.code == 2 and "RUNNER_CUDA" in done.text


def test_record_adds_only_what_is_missing_and_opens_one_pull_request(repo, github, tmp_path):
    repo.write(
        "pyproject.toml",
        """
        [tool.compilegate]
        suites.mine.models = { held = "models.py:a", new = "models.py:b", wrong = "models.py:c" }
        configs.cpu_dynamo_eager_mine = {}
        """,
    )
    table = "# compilegate baseline format 2\nname,accuracy,graph_breaks\nheld,pass,5\n"
    repo.write("baselines/default/mine.csv", table)
    assert re.search(r"pull +cpu +3 +1 +33%", repo.cli("coverage").out)
    assert len(json.loads(repo.cli("matrix", "pull", "--missing").out)["include"]) == 1
    commit(repo.root, {".gitignore": "__pycache__"})
    git(tmp_path, "init", "--bare", "remote.git")
    git(repo.root, "remote", "add", "origin", tmp_path / "remote.git")
    models = record("held"), record("new"), record("wrong", "fail_accuracy", "it differs")
    models += (record("idle", "not_applicable", "it has no sample"),)
    values = ((Key("a CPU", "timed", "new", "speedup"), 1.5),)
    save(tmp_path / "results" / "run.csv", *models, suite="mine", gated_values=values)
    for _ in range(2):
        assert repo.cli("record", tmp_path / "results", "--pr").code == 0
    rows = git(tmp_path / "remote.git", "show", "record/baselines:baselines/default/mine.csv")
    assert [(row.split(",")[0], row.split(",")[7]) for row in rows.splitlines()[2:]] == [
        ("held", "5"),
        ("idle", ""),
        ("new", "0"),
    ]
    targets = git(repo.root, "show", "record/baselines:baselines/default/targets.csv")
    assert "a CPU,timed,new,speedup,1.5" in targets
    (pull,) = github.items["pulls"]
    assert "idle" not in pull["body"]
    assert "wrong in" in pull["body"] and git(repo.root, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    "answers",
    [
        [(200, {"can_approve_pull_request_reviews": False})],
        [(403, {"message": "Resource not accessible"}), (403, {"message": "not permitted"})],
    ],
)
def test_a_repository_that_forbids_pull_requests_is_noticed_first(github, answers):
    github.refusals += answers
    with pytest.raises(UsageError, match="Allow GitHub Actions to create"):
        GitHub().require_may_open_pull_requests("main")


def test_a_422_is_no_problem_of_the_tokens(github):
    github.refusals += [(403, {}), *[(422, {"message": "No commits between main and main"})] * 2]
    GitHub().require_may_open_pull_requests("main")
    with pytest.raises(UsageError, match=r"No commits between.*The token is fine"):
        GitHub().labels(1)


def test_a_new_graph_break_is_an_annotation_on_its_line(repo):
    site = Site("print, 100%\n::warning::", "models.py:3", "print(x)")
    broken = replace(record("a,b", graph_breaks=1), breaks=(site,))
    save(repo.root / "results" / "run.csv", broken, budgets={"a,b": {"breaks": 0}})
    done = repo.cli(
        "report", "results", "--summary", GITHUB_STEP_SUMMARY=str(repo.root / "summary")
    )
    (line,) = [each for each in done.out.splitlines() if each.startswith("::")]
    assert line.startswith(
        "::error file=models.py,line=3,title=a%2Cb in cfg run::graph_breaks is 1"
    )
    assert line.endswith("print(x) (print, 100%25 ::warning::)")


def test_there_are_no_more_annotations_than_a_step_shows(repo):
    sites = tuple(Site("print", f"models.py:{line}", "print(x)") for line in range(1, 30))
    broken = replace(record("a", graph_breaks=29), breaks=sites)
    report = merge({repo.root: save(repo.root / "run.csv", broken, strict=True)})
    assert len(as_annotations(report, repo.root, repo.root)) == 10


def test_a_job_in_a_hidden_partition_is_waited_for(tmp_path, monkeypatch):
    (squeue := tmp_path / "squeue").touch(0o755)
    squeue.write_text(
        f'#!/bin/sh\ncase "$*" in *--all*) mkdir {tmp_path}/seen && echo 7;; esac\ntrue'
    )
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(submit, "_POLL_SECONDS", 0)
    submit._wait({"cfg-1": SimpleNamespace(job_id="7", paths=SimpleNamespace(stdout="log"))})
    assert (tmp_path / "seen").exists()


def test_a_server_that_keeps_failing_is_no_fault_of_the_users(github):
    github.refusals += [(503, {})] * 5
    with pytest.raises(CompilegateError, match="does not answer") as error:
        GitHub(sleep=lambda _: None).labels(1)
    assert not isinstance(error.value, UsageError)


def test_the_workflows_script_adds_results_to_the_history_branch(tmp_path):
    head = commit(tmp_path / "clone", {"noxfile.py": ""})
    git(tmp_path, "init", "--bare", "remote.git")
    git(tmp_path / "clone", "remote", "add", "origin", tmp_path / "remote.git")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for run_id in "ab":
        save(tmp_path / run_id / "run.csv", record("a"), commit=head, run_id=run_id)
        script = [ROOT / ".github" / "add-to-history", tmp_path / run_id]
        assert execute(script, tmp_path / "clone", path).code == 0
    stored = git(tmp_path / "remote.git", "ls-tree", "-r", "--name-only", "compilegate-history")
    assert [each.split("/")[1] for each in stored.splitlines()] == [head, head]
