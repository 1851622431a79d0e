"""History, flaky models, and compare, bisect and compat across a repository's own commits."""

import os
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate.gate.checks import Check, Speed
from compilegate.reports import pages, trends
from compilegate.store import history
from compilegate.store.history import Case, Commit, Entry
from compilegate_runner.records import Site, Status
from helpers import Repo, commit, git, record, save, timed

TABLE = """
    [tool.compilegate]
    suites.mine.models.net = "net.py:net"
    suites.mine.probes = "none"
    configs.cpu_dynamo_eager_mine = {}
"""
NET = """
    import torch

    def net():
        def forward(x):
            for _ in range({layers}):
                x = x.sin()
            {extra}
            return x.cos()

        return forward, (torch.randn(4),)
"""
SELECTION = ("--", "cpu_dynamo_eager_mine")


def point(status="pass", seconds=None, cost=None, speedup=None, memory=None, **counts):
    speed = Speed(*speedup or (1, 1, 1), 0, 0, memory or 1, 30) if speedup or memory else None
    return {
        "": Check(
            Status(status), counts, speed=speed, cost=cost and ("calls", cost), seconds=seconds
        )
    }


def changes(*points, machines=None):
    commits = [Commit(f"{index:040}", index, "") for index in range(len(points))]
    entries = [
        Entry(commit=commit, key="run", machine=machine, models={"net": checks})
        for commit, checks, machine in zip(commits, points, machines or "a" * 99, strict=False)
    ]
    return [(s.index, s.metric.title) for _, s in trends.trends_of(commits, entries).changes]


@pytest.mark.parametrize(
    ("field", "usual", "noise", "step"),
    [
        ("breaks", 1, 1, 2),
        ("recompiles", 0, 0, 1),
        ("cost", 1000, 1010, 1100),
        ("seconds", 1.3, 2.9, 110.0),
        ("speedup", (2.0, 1.9, 2.1), (1.8, 1.7, 1.9), (1.2, 1.1, 1.3)),
        ("memory", 1000, 1020, 1500),
    ],
)
def test_a_step_is_flagged_at_its_commit_and_noise_is_not(field, usual, noise, step):
    points = (point(**{field: value}) for value in (usual, noise, step, step))
    assert [index for index, _ in changes(*points)] == [2]


def test_a_model_that_could_not_be_checked_is_a_gap():
    at = Commit("a" * 40, 0, "")
    entry = Entry(commit=at, models={"x": point()}, unchecked=("y",))
    assert trends.trends_of([at], [entry]).gaps == {0: "y could not be checked."}


def test_a_model_is_the_same_case_in_another_shard():
    assert Case("cfg", "run", "net", "cfg-1") == Case("cfg", "run", "net", "cfg-2")


def test_a_pin_set_that_cannot_run_is_a_gap(repo):
    table = TABLE.replace("{}", "{ pin_sets = ['old'] }")
    commit(repo.root, {"pyproject.toml": table, "old/torch.txt": "nonsense"})
    done = repo.cli("history", "HEAD..HEAD", *SELECTION)
    assert done.code == 2 and "a gap: cpu_dynamo_eager_mine-1 could not run with old" in done.out


def test_times_are_compared_only_on_one_machine():
    points = (point(seconds=seconds) for seconds in (1, 30, 1, 90))
    assert changes(*points, machines="abab") == [(3, "compile time")]


@given(st.lists(st.sampled_from(["pass", "crashed", "timeout"]), min_size=1, max_size=8))
def test_every_change_of_status_is_found_and_no_other(statuses):
    wanted = [at for at in range(1, len(statuses)) if statuses[at] != statuses[at - 1]]
    assert changes(*map(point, statuses)) == [(at, "status") for at in wanted]


@pytest.mark.parametrize(
    "helped",
    [{"reused": True}, {"effects": {"kernels_kept": 3}}, {"effects": {"graph_cache_hits": 1}}],
)
def test_reused_and_warm_times_stay_out(helped):
    assert Check.of(timed("a", 2.0)).seconds == 1.5
    assert Check.of(replace(timed("a", 2.0), **helped)).seconds is None


def test_the_page_marks_steps_and_bumps_and_keeps_text_as_text():
    commits = [Commit(f"{index:040}", index, "<script>x</script>") for index in range(2)]
    entries = [
        Entry(commit=at, pins={"torch": str(n)}, models={"<b>": point(breaks=n)})
        for n, at in enumerate(commits)
    ]
    page = pages.history_page(trends.trends_of(commits, entries))
    assert page.count("<circle") == page.count('class="bump"') == 1
    assert "torch 0 to 1" in page and "<script>x" not in page and "&lt;b&gt;" in page


def test_the_page_draws_a_rise_upwards_in_a_browser(tmp_path, browser):
    commits = [Commit(f"{index:040}", index, "") for index in range(3)]
    entries = [
        Entry(commit=at, models={"net": point(breaks=breaks)})
        for at, breaks in zip(commits, (1, 5, 2), strict=True)
    ]
    page = tmp_path / "page.html"
    page.write_text(pages.history_page(trends.trends_of(commits, entries)))
    browser.get(page.as_uri())
    worse, better = (browser.find_element("css selector", f"circle.{c}") for c in ("red", "green"))
    assert worse.rect["x"] < better.rect["x"] and worse.rect["y"] < better.rect["y"]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


@pytest.fixture
def stored(repo):
    """A commit, at which the store has seen `a` pass."""
    head = commit(repo.root, {".gitignore": "*.csv\n*.json\n__pycache__"})
    save(repo.root / "first" / "run.csv", record("a"), commit=head, run_id="first")
    assert repo.cli("history", "--add", "first").code == 0
    return head


def test_stores_merge_by_copying_and_a_damaged_file_is_named_and_skipped(repo, stored):
    later = commit(repo.root, {})
    save(repo.root / "second" / "run.csv", record("a", graph_breaks=2), commit=later, run_id="2")
    repo.cli("history", "--add", "second", "--store=other")
    shutil.copytree(repo.root / "other", repo.root / history.USUAL_STORE, dirs_exist_ok=True)
    repo.write(f"{history.USUAL_STORE}/{later[:2]}/{later}/cut.json", '{"version": 1, "com')
    done = repo.cli("history")
    assert done.code == 0 and "cut.json" in done.text
    assert f"{later[:10]} (change) a in cfg run: graph breaks went from 0 to 2" in done.out


def test_results_of_uncommitted_code_are_not_stored(repo, stored):
    save(repo.root / "edited" / "run.csv", record("a"), commit=stored, dirty=True)
    done = repo.cli("history", "--add", "edited")
    assert done.code == 2 and "uncommitted" in done.text


@pytest.mark.parametrize("same_commit", [True, False])
def test_a_failure_is_called_flaky_only_at_the_same_commit_and_stays_red(repo, stored, same_commit):
    failure = record("a", "fail_accuracy", "it differs")
    save(repo.root / "second" / "run.csv", failure, commit=stored if same_commit else "f" * 40)
    done = repo.cli("report", "second")
    assert done.code == 1
    assert ("flaky" in done.out) == ('model = "a", suite = "suite"' in done.out) == same_commit


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The second commit cannot run, the third slows compiling, and the fourth breaks the graph."""
    repo = Repo(tmp_path_factory.mktemp("project"))
    versions = [(2, "", TABLE), (2, "", "[oops"), (60, "", TABLE), (60, "print(end='')", TABLE)]
    repo.commits = [
        commit(
            repo.root,
            {
                "net.py": NET.format(layers=layers, extra=extra),
                "pyproject.toml": table,
                ".gitignore": "__pycache__\n*.html",
            },
        )[:10]
        for layers, extra, table in versions
    ]
    repo.write("net.py", "raise SystemExit('the work tree must not run')")
    return repo


def test_history_runs_each_commits_own_code_once(project):
    done = project.cli("history", "HEAD~3..HEAD", "--html=page.html", *SELECTION)
    lines = [line for line in done.out.splitlines() if "compile time" not in line]
    first, gap, slow, broken = project.commits
    assert done.code == 0 and lines[0].startswith(f"{gap} (change) a gap: "), done.text
    assert lines[1].startswith(slow) and "compile cost" in lines[1] and f"since {first}" in lines[1]
    assert lines[2].startswith(broken) and "graph breaks went from 0 to" in lines[2]
    assert "; new graph break at net.py:8: print(end='') (" in lines[2]
    assert git(project.root, "status", "--porcelain") == "M net.py"
    again = project.cli("history", "HEAD~3..HEAD", *SELECTION)
    assert again.out == done.out and again.text.count("compilegate: running ") == 1


def test_bisect_finds_the_commit_that_slowed_compiling(project):
    first, _, slow, _ = project.commits
    done = project.cli("bisect", f"--good={first}", f"--bad={slow}", "--store=none", *SELECTION)
    assert done.code == 1 and "stepped over" in done.out, done.text
    assert slow in done.out.splitlines()[-1] and first not in done.out.splitlines()[-1]


def test_compare_runs_each_refs_own_code_unless_told_not_to(project):
    done = project.cli("compare", "HEAD~", "HEAD", *SELECTION)
    assert done.code == 1 and "graph_breaks went from 0 to" in done.out, done.text
    done = project.cli("compare", "HEAD~", "HEAD", "--no-code", *SELECTION)
    assert "the work tree must not run" in done.out


def test_a_step_in_recompiles_names_its_guard_and_two_ways_of_counting_make_no_step():
    guard = Site("len(x) == 4", "net.py:3", "if len(x) == 4:")
    old = point(graph_breaks=3, recompiles=0)
    new = {
        "": Check(
            Status.PASS, {"breaks": 1, "graph_breaks": 3, "recompiles": 1}, failed_guards=(guard,)
        )
    }
    commits = [Commit(f"{index:040}", index, "") for index in range(2)]
    entries = [
        Entry(commit=at, models={"net": m}) for at, m in zip(commits, (old, new), strict=True)
    ]
    assert [str(step) for _, step in trends.trends_of(commits, entries).changes] == [
        "recompiles went from 0 to 1; recompile at net.py:3: if len(x) == 4: (len(x) == 4)"
    ]


def test_bisect_takes_what_is_stored_and_says_what_its_commit_did_and_what_remains(repo):
    python = repo.cli("env", "custom").out.splitlines()[-1]
    extras = ["", "torch._dynamo.graph_break()", "raise ValueError('a later fault')"]
    commits = [
        commit(repo.root, {"net.py": NET.format(layers=1, extra=extra), "pyproject.toml": TABLE})
        for extra in extras
    ]
    selection = (*SELECTION, "--python", os.path.relpath(python, repo.root))
    assert (done := repo.cli("history", "HEAD~2..HEAD", *selection)).code == 0, done.text
    done = repo.cli("bisect", "--good=HEAD~2", *selection)
    assert done.code == 0 and "compilegate: running " not in done.text, done.text
    found, _, remains = done.out.partition("Another regression remains")
    assert "new graph break at net.py:8" in found and "a later fault" not in found
    assert "a later fault" in remains and f"The first bad commit is {commits[1]}" in remains
