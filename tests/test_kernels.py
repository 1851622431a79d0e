"""The store of built kernels, with the real C++ compiler."""

import ctypes
import os
import shlex
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.options.derived import keeps_kernels
from compilegate.options.flags import parse_flags
from compilegate.support.cache import trimmed_store
from compilegate_runner.kernels.cpp import KeepingBuilds
from compilegate_runner.kernels.store import Store, Tally

SOURCE = '#include <outer.h>\nextern "C" int kernel() { return VALUE + EXTRA; }\n'


class Machine:
    """Each build is a new run, with folders of its own."""

    def __init__(self, root):
        self.root, self.runs = root, 0
        for name in ("store", "first", "second"):
            (root / name).mkdir()
        (root / "second/outer.h").write_text("#include <inner.h>\n")
        (root / "second/inner.h").write_text("#define VALUE 1\n")

    def build(self, source=SOURCE, extra=0, compiler="g++"):
        """What the kernel returns, and whether it was kept."""
        self.runs += 1
        (folder := self.root / f"run{self.runs}").mkdir()
        (folder / "k.cpp").write_text(source)
        tally = Tally(folder / "tally")

        def run(line, cwd):
            subprocess.run(shlex.split(line), cwd=cwd, check=True, capture_output=True)

        build = KeepingBuilds(run, Store(self.root / "store"), folder, lambda: tally)
        flags = f"-shared -fPIC -DEXTRA={extra} -I{self.root}/first -I{self.root}/second"
        build(f"{compiler} {folder}/k.cpp {flags} -o {folder}/k.so", folder)
        return ctypes.CDLL(str(folder / "k.so")).kernel(), tally.counts()["kernels_kept"] == 1


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    assert machine.build() == (1, False)
    return machine


def test_the_same_kernel_is_kept(machine):
    assert machine.build() == (1, True)


def test_other_source_or_flags_are_built(machine):
    assert machine.build(SOURCE.replace("+", "* 5 +")) == (5, False)
    assert machine.build(extra=2) == (3, False)


def test_whatever_a_wrapper_adds_is_seen(machine, monkeypatch):
    wrapper, flags = machine.root / "cxx", machine.root / "flags"
    wrapper.write_text(f'#!/bin/sh\nexec g++ "$@" -UEXTRA $(cat {flags}) $MORE\n')
    wrapper.chmod(0o755)
    flags.write_text("-DEXTRA=1")
    assert [machine.build(compiler=wrapper) for _ in range(2)] == [(2, False), (2, True)]
    flags.write_text("-DEXTRA=2")
    assert machine.build(compiler=wrapper) == (3, False)
    monkeypatch.setenv("MORE", "-UEXTRA -DEXTRA=3")
    assert machine.build(compiler=wrapper) == (4, False)
    wrapper.write_text(wrapper.read_text() + "# edited\n")
    assert machine.build(compiler=wrapper) == (4, False)


def test_a_macro_changes_what_a_precompiled_header_is_named_after(machine):
    (machine.root / "header.hpp").write_text("#include <outer.h>\n")
    build = KeepingBuilds(None, None, machine.root, None)

    def preprocessed():
        build("g++ header.hpp -E -P -Isecond -o header.i", machine.root)
        return (machine.root / "header.i").read_text()

    before = preprocessed()
    assert preprocessed() == before
    (machine.root / "second/inner.h").write_text("#define VALUE 7\n")
    assert preprocessed() != before


@pytest.mark.parametrize("header", ["second/inner.h", "first/inner.h"])
def test_a_header_that_is_edited_or_shadowed_is_seen(machine, header):
    (machine.root / header).write_text("#define VALUE 7\n")
    assert machine.build() == (7, False)


def test_a_damaged_entry_is_built_again(machine):
    (entry,) = (machine.root / "store").iterdir()
    entry.write_bytes(entry.read_bytes()[:-200])
    assert [machine.build(), machine.build()] == [(1, False), (1, True)]


def test_a_compile_error_is_the_compilers_own(machine):
    with pytest.raises(subprocess.CalledProcessError):
        machine.build("#include <absent.h>\n")


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_no_changed_byte_gives_other_files(tmp_path_factory, at, change):
    store, files = Store(tmp_path_factory.mktemp("store")), {"a": b"binary" * 50, "b": b"text"}
    store.put("key", files)
    data = bytearray((store.folder / "key.zip").read_bytes())
    data[at % len(data)] ^= change
    (store.folder / "key.zip").write_bytes(data)
    assert store.get("key") in (None, files)


def test_an_entry_under_another_name_is_not_used(tmp_path):
    Store(tmp_path).put("one", {"a": b"1"})
    (tmp_path / "one.zip").rename(tmp_path / "two.zip")
    assert Store(tmp_path).get("two") is None


def test_writers_readers_and_eviction_may_overlap(tmp_path):
    store, files = Store(tmp_path), {"a": os.urandom(100_000)}

    def use(turn):
        store.put("key", files) if turn % 3 else store.evict(0)
        return store.get("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(found in (None, files) for found in pool.map(use, range(200)))


def test_eviction_takes_the_least_used_and_what_a_killed_writer_left(tmp_path):
    store = Store(tmp_path)
    (tmp_path / "compilegate-killed.part").write_bytes(b"half")
    for key in ("used", "old", "new"):
        store.put(key, {"a": os.urandom(1000)})
    for name, age in (("used.zip", 300), ("old.zip", 200), ("compilegate-killed.part", 10_000)):
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    store.get("used")
    assert store.evict(2600) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.zip", "used.zip"]


def test_eviction_leaves_what_others_wrote(tmp_path):
    Store(tmp_path).put("ours", {"a": b"1"})
    with zipfile.ZipFile(tmp_path / f"{'a' * 64}.zip", "w") as theirs:
        theirs.writestr("a", "1")
    for name in ("notes.txt", "download.part", "broken.zip"):
        (tmp_path / name).write_text("theirs")
        os.utime(tmp_path / name, (0, 0))
    assert Store(tmp_path).evict(0, 0) == 1
    assert len(list(tmp_path.iterdir())) == 4 and not (tmp_path / "ours.zip").exists()


@pytest.mark.parametrize(
    "flag",
    [
        "--performance",
        "--compile-cost",
        "--cold-start-latency",
        "--warm-start-latency",
        "--no-kernel-cache",
    ],
)
def test_what_measures_compile_time_stays_cold(flag):
    assert keeps_kernels(parse_flags(["--ci", "--no-cache"]))
    assert not keeps_kernels(parse_flags([flag]))


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("COMPILEGATE_KERNEL_GB", "2 GB")
    with pytest.raises(UsageError, match="number of gigabytes"):
        trimmed_store()


def test_inductor_still_runs_in_full_beside_a_warm_store(repo):
    repo.write(
        "lowered.py",
        """
        import os, torch

        def model():
            if os.environ.get("BROKEN"):
                from torch._inductor import lowering
                table, aten = lowering.lowerings, torch.ops.aten
                table[aten.sin.default] = table[aten.cos.default]
            return torch.sin, (torch.randn(4, 8),)
        """,
    )

    def run(*flags, **env):
        usual = (
            "--only=lowered.py:model",
            "--probes=none",
            "--pass-env=BROKEN",
            "--output=out.csv",
        )
        repo.cli("bench", "custom", *usual, *flags, **env)
        return repo.records("out.json")["model"]

    run("-dcpu")
    assert run("-dcpu", "--ci")["effects"].items() >= {("kernels_kept", 1), ("kernels_built", 0)}
    assert run("-dcpu", BROKEN="1")["status"] == "fail_accuracy"
    (code,) = repo.root.glob("out_logs/model.code/*.py")
    assert "cos(" in code.read_text()
