"""What counts as the same run, for reuse and for a warm start."""

import os
from dataclasses import replace

import pytest

from compilegate.catalog.project import load_project
from compilegate.options.derived import reuse_key
from compilegate.options.flags import parse_flags
from compilegate.options.table import Options
from compilegate.running import machine
from compilegate.running.measure import after_a_cold_run
from compilegate.running.reuse import _stamps
from helpers import record


def test_the_flags_behind_a_wrapper_are_part_of_the_compiler(tmp_path):
    (wrapper := tmp_path / "c++").touch(0o755)
    wrapper.write_text(f'#!/bin/sh\nexec g++ $(cat {tmp_path}/flags) "$@"')
    digests = []
    for flags in ("", "", "-ffp-contract=off"):
        (tmp_path / "flags").write_text(flags)
        digests.append(machine.compiler_digest({"CXX": str(wrapper), "PATH": os.environ["PATH"]}))
    assert digests[0] == digests[1] != digests[2]


def test_an_edit_of_an_installed_file_is_seen(tmp_path):
    (helpers := tmp_path / "triton_helpers.py").write_text("a = 1")
    before = list(_stamps(tmp_path))
    helpers.write_text("a = 12")
    assert list(_stamps(tmp_path)) != before


@pytest.mark.parametrize(
    ("cold", "hits", "status"),
    [("pass", 1, "pass"), ("pass", 0, "no_signal"), ("crashed", 1, "crashed")],
)
def test_a_warm_start_needs_a_sound_cold_run_and_a_cache_hit(cold, hits, status):
    warm = replace(record("a"), effects={"graph_cache_hits": hits})
    assert after_a_cold_run(record("a", cold), warm).status == status


def test_an_edited_compiler_wrapper_is_another_compiler(tmp_path):
    (wrapper := tmp_path / "c++").touch(0o755)
    before = machine.compiler_digest({"CXX": str(wrapper)})
    wrapper.write_text('#!/bin/sh\nexec g++ -ffast-math "$@"')
    assert machine.compiler_digest({"CXX": str(wrapper)}) != before


def test_a_models_folder_is_named_by_its_path_so_that_it_is_never_reused(repo):
    (repo.root / "ckpt").mkdir()
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.models.a.timm = 'ckpt'")
    assert load_project(repo.root).suite("mine").find("a").model.target == str(repo.root / "ckpt")


def test_every_option_that_compiles_differently_changes_the_reuse_key():
    for flags in ("--nopython", "--isa=avx2", "-c a=1", "--amp", "--threads=1", "--timeout=9"):
        assert reuse_key(parse_flags(flags.split())) != reuse_key(Options())
    assert reuse_key(parse_flags(["-j9", "--tag=x"])) == reuse_key(Options())
