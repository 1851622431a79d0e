"""The manual: its generated pages are current, its links lead somewhere, and its tutorial runs."""

import json
import os
import re
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest

from compilegate.cli.init import scaffold
from helpers import ROOT, execute
from manual.reference import pages

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SCHEMA = json.loads((ROOT / "docs" / "compilegate.schema.json").read_text())


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("flags", "page"), [([], "reference.md"), (["--schema"], "compilegate.schema.json")]
)
def test_a_generated_page_is_current(repo, flags, page):
    assert repo.cli("reference", *flags).out == pages()[page], "run `nox -s reference`"


def test_the_schema_takes_every_table_of_ours_and_refuses_a_misspelt_key():
    tables = [text for page in PAGES for kind, text in blocks(page) if "[tool.compilegate" in text]
    documents = list(map(tomllib.loads, tables))
    for path in (ROOT / "sessions/compilegate/configs.toml", ROOT / "pins/pins.toml"):
        documents.append({"tool": {"compilegate": tomllib.loads(path.read_text())}})
    for path in (ROOT / "benchmarks" / "suites").glob("*.toml"):
        documents.append(
            {"tool": {"compilegate": {"suites": {"a": tomllib.loads(path.read_text())}}}}
        )
    for document in documents:
        jsonschema.validate(document, SCHEMA)
    with pytest.raises(jsonschema.ValidationError, match="shrads"):
        jsonschema.validate(tomllib.loads("tool.compilegate.configs.a.shrads = 2"), SCHEMA)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


def test_the_noxfile_of_init_loads_without_compilegate(tmp_path):
    list(scaffold(tmp_path))
    assert execute([sys.executable, "-I", "-S", "noxfile.py"], tmp_path).code == 0


@pytest.mark.parametrize("remotes", [None, "release/2"])
def test_the_workflow_of_init_stores_the_results_of_the_default_branch(tmp_path, remotes):
    execute(["git", "init", "--initial-branch=master"], tmp_path)
    if remotes:
        origin = "refs/remotes/origin"
        execute(["git", "symbolic-ref", f"{origin}/HEAD", f"{origin}/{remotes}"], tmp_path)
    list(scaffold(tmp_path))
    workflow = (tmp_path / ".github" / "workflows" / "compilegate.yml").read_text()
    named = re.findall(r"(?:branches: \['|refs/heads/)([\w/]+)", workflow)
    assert named == [remotes or "master"] * 3


def test_the_tutorial_does_what_it_says(tmp_path):
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    python = execute([sys.executable, "-m", "compilegate", "env", "custom"], ROOT).out.split()[-1]
    env["PYTHONPATH"] = str(next(Path(python).parents[1].glob("lib/*/site-packages")))  # its torch
    for role in ("AUTHOR", "COMMITTER"):
        env.update({f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"})
    output = ""
    for kind, text in blocks(ROOT / "docs" / "tutorial.md"):
        if kind == "python":
            (tmp_path / text.split()[1]).write_text(text)
        if kind == "toml":
            with (tmp_path / "pyproject.toml").open("a") as table:
                table.write(text)
        for line in text.splitlines() if kind == "sh" else ():
            done = execute(["bash", "-c", line], tmp_path, env)
            assert done.code == ("# exits with 1" in line), done.text
            output = done.out
        for line in text.splitlines() if kind == "text" else ():
            assert line.removesuffix("...") in output, output
    assert "my_tests-1" in output
