"""compare, bisect, triage and bump, on git repositories whose commits break real models."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate.cli.bisect import search
from helpers import Repo, commit, git, torchbench_model

GOOD = "return self.linear(x).relu()"
BROKEN = "x = self.linear(x); torch._dynamo.graph_break(); return x.relu()"
TABLE = """
    [tool.compilegate]
    pins.notes.checkout = true
    suites.mine.pins = ["notes"]
    suites.mine.probes = "none"
    suites.mine.models = { worse = { checkout = "worse" }, better = { checkout = "better" } }
    configs.cpu_dynamo_eager_mine = {}
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Four commits. The third gives one model a graph break, and takes the other's away."""
    folder = tmp_path_factory.mktemp("torchbench")
    bodies = [(GOOD, BROKEN)] * 2 + [(BROKEN, GOOD)] * 2
    commits = [
        commit(folder, {**torchbench_model("worse", a), **torchbench_model("better", b)})
        for a, b in bodies
    ]
    return [f"git+{folder.as_uri()}@{each}\n" for each in commits]


@pytest.fixture
def project(tmp_path, history):
    repo = Repo(tmp_path / "repo", TABLE)
    repo.write("pins/torchbench.txt", history[0])
    repo.write("pins/notes.txt", history[0])
    assert repo.cli("lock").code == 0
    commit(repo.root, {".gitignore": "__pycache__\n.nox\n"})
    return repo


@given(st.integers(2, 40), st.data())
def test_the_search_finds_the_first_bad_one_or_all_that_might_be(count, data):
    first = data.draw(st.integers(1, count - 1))
    skipped = data.draw(st.sets(st.integers(1, count - 1))) - {count - 1}
    found = search(count, lambda index: None if index in skipped else index >= first)
    assert first in found and set(found[:-1]) <= skipped and found[-1] not in skipped


def test_compare_names_the_guilty_pin_among_several(project, history):
    commit(project.root, {"pins/torchbench.txt": history[2], "pins/notes.txt": history[1]})
    done = project.cli("compare", "HEAD~", "HEAD", "--", "cpu_dynamo_eager_mine")
    assert done.code == 1, done.text
    regressions, _, breaks = done.out.partition("Changes:")
    assert "FAIL worse: regressed" in regressions and "better" not in regressions
    assert "guilty pin: torchbench (it regresses with that alone)" in regressions
    assert "better in" in breaks and "  notes: " in breaks
    assert git(project.root, "status", "--porcelain") == ""

    project.write("old/torchbench.txt", history[0])
    assert (
        project.cli(
            "compare", "old", "pins", "--", "mine", "-dcpu", "--backend=eager", "--only=better"
        ).code
        == 0
    )
    assert "neither a folder" in project.cli("compare", "nowhere", "pins", "--", "mine").text


def test_bisect_checks_both_ends_and_finds_the_commit(project, history):
    commits = [each.strip()[-40:] for each in history]
    selection = ["--", "cpu_dynamo_eager_mine-1"]
    done = project.cli("bisect", "torchbench", "--bad=main", *selection)
    assert done.code == 0 and f"The first bad torchbench is {commits[2]}" in done.out, done.text
    assert "new graph break at" in done.out and "Another regression" not in done.out
    done = project.cli("bisect", "torchbench", f"--bad={commits[1]}", *selection)
    assert done.code == 2 and "Check that the good end passes" in done.text


def test_bump_prepares_one_pull_request_and_accepts_no_regression(
    project, history, github, tmp_path
):
    assert project.nox("-s", "cpu_dynamo_eager_mine", "--", "--accept").code == 0
    head = commit(project.root, {})
    git(tmp_path, "init", "--bare", "remote.git")
    git(project.root, "remote", "add", "origin", tmp_path / "remote.git")

    failed = project.nox("-s", "bump", "--", "torchbench", "--to", "f" * 40)
    assert failed.code == 1 and git(project.root, "branch", "--list", "bump/*") == ""
    local = project.nox("-s", "bump", "--", "torchbench")
    assert local.code == 1 and "Regressions:" in local.out, local.text
    assert not github.requests and git(tmp_path / "remote.git", "for-each-ref") == ""
    assert git(project.root, "show", "bump/torchbench:pins/torchbench.txt") == history[3].strip()
    rows = git(project.root, "show", "bump/torchbench:baselines/default/mine.csv").splitlines()[2:]
    assert [each.split(",")[7] for each in rows] == ["0", "0"]

    tip = git(project.root, "rev-parse", "bump/torchbench")
    for _ in range(2):
        project.nox("-s", "bump", "--", "torchbench", "--pr", "--", "cpu_dynamo_eager_mine")
    assert git(tmp_path / "remote.git", "rev-parse", "bump/torchbench") == tip
    assert [method for method, _ in github.requests if method != "GET"] == ["POST"]
    (pull,) = github.items["pulls"]
    assert pull["base"] == "main" and "### Regressions" in pull["body"]
    assert (git(project.root, "rev-parse", "HEAD"), git(project.root, "status", "--porcelain")) == (
        head,
        "",
    )

    git(project.root, "switch", "bump/torchbench")
    project.write("models.py", "# a fix")
    git(project.root, "commit", "--all", "--amend", "--no-edit")
    git(project.root, "switch", "main")
    assert "someone has added commits" in project.nox("-s", "bump", "--", "torchbench").text


def test_triage_stops_at_the_first_stage_that_fails(repo):
    repo.write(
        "picky.py",
        """
        import torch

        @torch.library.custom_op("picky::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x.mul_(2).clone()  # which its declaration denies

        twice.register_fake(torch.empty_like)

        def model():
            print("private words")

            def forward(x):
                y = x.sin()
                twice(y)
                return y

            return forward, (torch.randn(4, 4),)
    """,
    )
    done = repo.cli("triage", "custom", "--only=picky.py:model", "--device=cpu", "--probes=none")
    assert done.code == 1 and "The first stage to fail is AOTAutograd" in done.out, done.text
    assert "Describe the bug" in done.out and "private words" not in done.out
    (script,) = repo.root.glob(".compilegate/triage-*/reproduce.py")
    python = repo.cli("env", "custom").out.splitlines()[-1]
    reproduced = subprocess.run([python, script], cwd=script.parent, capture_output=True, text=True)
    assert "Tensor-likes are not close" in reproduced.stderr
