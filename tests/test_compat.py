"""The table of models by torch release."""

import pytest
from packaging.version import Version

from compilegate.catalog.pin_sets import torch_versions
from compilegate.envs.candidates import newest_patches
from helpers import ROOT, execute
from index import publish, settings_for

RELEASES = list(map(Version, ["2.11.0", "2.12.0", "2.12.1", "2.13.0", "2.14.0rc1"]))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("torch>=2.12", "2.12.1 2.13.0"),
        (">= 2.11, <2.13", "2.11.0 2.12.1"),
        ("2.12", "2.12.1"),
        ("Torch==2.12.0", "2.12.0"),
    ],
)
def test_each_matching_release_gives_its_newest_patch(text, wanted):
    assert list(map(str, newest_patches(RELEASES, torch_versions(text)))) == wanted.split()


def test_a_release_that_cannot_be_installed_is_a_cell_beside_a_local_torch(repo, tmp_path):
    python = repo.cli("env", "custom").out.splitlines()[-1]
    version = execute([python, "-c", "import torch; print(torch.__version__)"], ROOT).out
    publish(tmp_path / "index", "torch", "1.0", ["absent"])
    repo.env.update(settings_for(tmp_path / "index", tmp_path / "cache", tmp_path / "uv"))
    selection = ["--", "custom", "--only=models.py:mlp", "--backend=eager", "-dcpu"]
    selection.append("--probes=none")
    done = repo.cli("compat", "torch>=1", f"--python={python}", *selection)
    header, _, row, _, note = done.out.splitlines()
    assert done.code == 1 and header.startswith(f"| model | torch 1.0 | torch {version[:6]}")
    assert row.startswith("| `mlp` | `not run: ") and row.endswith("| `pass` |")
    assert note.startswith("- torch 1.0: ") and "not found" in note
