"""Triton's real compiler needs no GPU when it is told the target."""

import runpy
import shutil
import sys
import types

import pytest

from compilegate_runner.kernels import keeping
from compilegate_runner.kernels.threads import use_more_threads

triton = pytest.importorskip("triton", reason="Triton is installed on Linux only")

KERNEL = """
import triton
import triton.language as tl

def factor(_semantic=None):
    return tl.constexpr({})

factor.__triton_builtin__ = True

@triton.jit
def scale(pointer):
    tl.store(pointer, factor() * tl.load(pointer))
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    (tmp_path / "store").mkdir()
    monkeypatch.setenv(keeping.STORE, str(tmp_path / "store"))
    monkeypatch.setenv("TRITON_CACHE_MANAGER", "compilegate_runner.kernels.triton_cache:Manager")
    for name in (keeping.NOTES, "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "run"))

    def build(capability=90, toolchain="one", factor=2):
        """The binary, and whether it was kept."""
        monkeypatch.setenv(keeping.TOOLCHAIN, toolchain)
        (tmp_path / "mine.py").write_text(KERNEL.format(factor))
        module = types.ModuleType("mine")
        vars(module).update(runpy.run_path(str(tmp_path / "mine.py"), run_name="mine"))
        monkeypatch.setitem(sys.modules, "mine", module)
        source = triton.compiler.ASTSource(module.scale, {"pointer": "*fp32"})
        binary = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
        kept = keeping.tally().counts()["kernels_kept"]
        shutil.rmtree(tmp_path / "run")
        return binary, kept

    return build


def test_a_kernel_is_kept_for_one_gpu_and_one_triton(build):
    first, kept = build()
    assert (kept, build()) == (0, (first, 1))
    assert build(capability=80)[1] == build(toolchain="edited")[1] == 0


def test_an_edit_to_a_builtin_outside_triton_gives_another_kernel(build):
    assert build(factor=2)[0] != build(factor=3)[0]


def test_an_edit_anywhere_in_triton_changes_the_toolchain(tmp_path):
    (tmp_path / "runtime").mkdir()
    (tmp_path / "runtime/jit.py").write_text("before")
    before = keeping.code_of(tmp_path)
    (tmp_path / "runtime/jit.py").write_text("after")
    assert keeping.code_of(tmp_path) != before


def test_inductor_gets_more_threads_once_cores_are_idle(tmp_path, monkeypatch):
    from torch._inductor import async_compile, config

    monkeypatch.setattr(async_compile, "get_compile_threads", async_compile.get_compile_threads)
    use_more_threads(4, tmp_path / "idle")
    with config.patch(compile_threads=1):
        assert async_compile.get_compile_threads() == 1
        (tmp_path / "idle").touch()
        assert async_compile.get_compile_threads() == 4
