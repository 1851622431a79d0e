"""The workflows' own scripts, with real git and jq, and a stand-in for the `gh` program."""

import json
import os
import re
import shutil
import subprocess
import textwrap

import pytest

from helpers import ROOT, commit, git

pytestmark = pytest.mark.skipif(not shutil.which("jq"), reason="the scripts need jq")


def artifact(run, head, *, repository=1, expired=False):
    source = {"id": run, "head_sha": head, "repository_id": 1, "head_repository_id": repository}
    return {"expired": expired, "workflow_run": source}


@pytest.mark.parametrize("has_base", [True, False])
@pytest.mark.parametrize(
    "file", [".github/workflows/_shards.yml", "sessions/compilegate/cli/templates/workflow.yml"]
)
def test_the_base_is_our_own_run_of_the_merges_first_parent(tmp_path, has_base, file):
    clone = tmp_path / "clone"
    lagging = commit(clone, {"a": "1"})
    git(clone, "checkout", "-b", "change")
    change = commit(clone, {"b": "1"})
    git(clone, "checkout", "main")
    parent = commit(clone, {"a": "2"})
    git(clone, "merge", "--no-ff", "-m", "Merge", "change")
    artifacts = [artifact(1, parent, repository=2), artifact(2, change), artifact(3, lagging)]
    artifacts.append(artifact(4, parent, expired=not has_base))
    (tmp_path / "gh").write_text(
        f'#!/bin/sh\ntest "$2" = "repos/a/b/actions/artifacts?name=base-{parent}" || exit 1\n'
        f"echo '{json.dumps({'artifacts': artifacts})}'"
    )
    (tmp_path / "gh").chmod(0o755)
    (summary := tmp_path / "summary").touch()
    workflow = (ROOT / file).read_text()
    script = re.search(r"id: base\n(?s:.*?)run: \|\n((?: {10}.*\n)+)", workflow)[1]
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "GITHUB_REPOSITORY": "a/b",
        "GITHUB_OUTPUT": tmp_path / "output",
        "GITHUB_STEP_SUMMARY": summary,
    }
    subprocess.run(["bash", "-ec", textwrap.dedent(script)], cwd=clone, env=env, check=True)
    assert (tmp_path / "output").read_text() == f"commit={parent}\nrun={4 if has_base else ''}\n"
    assert ("has no whole results" in summary.read_text()) != has_base
