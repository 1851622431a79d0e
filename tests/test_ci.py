"""The matrix, the workflows, and the GitHub client."""

import json
import re
import time

import pytest

from compilegate import UsageError
from compilegate.catalog.project import load_project
from compilegate.ci.github import GitHub
from compilegate.ci.matrix import matrix
from helpers import ROOT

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
    labels = ["bug", "test-config/inductor_timm", "test-config/inductor_huggingface"]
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
