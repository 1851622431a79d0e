"""The Python in the manual runs, under Inductor. The tutorial has a test of its own."""

import os
import re
import signal
import subprocess
import sys
import textwrap

from helpers import ROOT


def blocks(page, kind="python"):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{kind}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def block_with(words, kind="python"):
    (block,) = [block for block in blocks("docs/own-models.md", kind) if words in block]
    return block


def test_the_readmes_assertion_passes():
    assert blocks("README.md") == [block_with("assert_compiles")]
    exec(blocks("README.md")[0], names := {"__name__": __name__})
    names["test_the_block_compiles"]()


def test_a_factory_of_several_cases_passes(repo):
    repo.write("noxfile.py", block_with("register"))
    repo.write("models.py", block_with("def tagger") + "tiny = tagger\n")
    repo.write("pyproject.toml", block_with("# pyproject.toml", "toml"))
    done = repo.nox("-s", "cpu_inductor_mine-1", "--", "--inference", "--probes=values")
    assert "GREEN: 1 of 1" in done.out, done.text


def test_the_generation_and_training_scripts_pass(repo):
    repo.write("llm.py", block_with("# llm.py"))
    repo.write("pyproject.toml", block_with("llm.py:generate", "toml"))
    done = repo.nox("-s", "cpu_inductor_mine-1")
    assert "GREEN: 2 of 2" in done.out, done.text
    assert len(blocks("docs/own-models.md")) == 4, "a new example needs a test"


def test_the_reproducers_for_the_cpu_end_as_their_comments_say(tmp_path):
    start, *snippets = (block for block in blocks("docs/faults.md") if "cuda" not in block)
    (aborting,) = (snippet for snippet in snippets if "SIGABRT" in snippet)
    lines = [start, "import pytest"]
    for snippet in snippets:
        if "AssertionError" in snippet:
            snippet = "with pytest.raises(AssertionError):\n" + textwrap.indent(snippet, "    ")
        lines += [] if snippet is aborting else [snippet]
    (script := tmp_path / "faults.py").write_text("\n".join([*lines, "print('last')", aborting]))
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-u", script], env=env, capture_output=True, text=True)
    assert done.stdout.endswith("last\n") and done.returncode == -signal.SIGABRT, done.stderr
