"""The Python in the manual runs, under Inductor. The tutorial has a test of its own."""

import re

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


def test_the_generation_script_passes(repo):
    repo.write("llm.py", block_with("# llm.py"))
    repo.write("pyproject.toml", block_with("llm.py:generate", "toml"))
    done = repo.nox("-s", "cpu_inductor_mine-1")
    assert "GREEN: 1 of 1" in done.out, done.text
    assert len(blocks("docs/own-models.md")) == 4, "a new example needs a test"
