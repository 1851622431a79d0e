"""Triton's real compiler needs no GPU when it is told the target."""

import shutil

import pytest

from compilegate_runner.kernels import keeping

triton = pytest.importorskip("triton", reason="Triton is installed on Linux only")
tl = triton.language


@triton.jit
def double(pointer):
    tl.store(pointer, 2 * tl.load(pointer))


def test_a_kernel_is_kept_for_one_gpu_and_one_triton(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    (tmp_path / "store").mkdir()
    monkeypatch.setenv(keeping.STORE, str(tmp_path / "store"))
    monkeypatch.setenv("TRITON_CACHE_MANAGER", "compilegate_runner.kernels.triton_cache:Manager")

    def build(run, capability=90, toolchain="one"):
        for name in (keeping.NOTES, "TRITON_CACHE_DIR"):
            monkeypatch.setenv(name, str(tmp_path / run))
        monkeypatch.setenv(keeping.TOOLCHAIN, toolchain)
        source = triton.compiler.ASTSource(double, {"pointer": "*fp32"})
        binary = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
        kept = keeping.tally().counts()["kernels_kept"]
        shutil.rmtree(tmp_path / run)
        return binary, kept

    first, kept = build("a")
    assert (kept, build("b")) == (0, (first, 1))
    assert build("c", capability=80)[1] == build("d", toolchain="edited")[1] == 0


def test_an_edit_anywhere_in_triton_changes_the_toolchain(tmp_path):
    (tmp_path / "runtime").mkdir()
    (tmp_path / "runtime/jit.py").write_text("before")
    before = keeping.code_of(tmp_path)
    (tmp_path / "runtime/jit.py").write_text("after")
    assert keeping.code_of(tmp_path) != before
