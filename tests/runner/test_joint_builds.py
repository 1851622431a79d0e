"""Joint builds with the real Inductor. They last as long as a process, so each test forks."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import torch
from torch._inductor import exc
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.compile_worker.subproc_pool import SubprocException

from compilegate.gate.worse import signature
from compilegate_runner.failures import cause_of
from compilegate_runner.kernels.keeping import NOTES, STORE, joint_builds_used, keep_kernels, tally
from helpers import execute

HEADER = "#include <torch/csrc/inductor/cpp_prefix.h>\n"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


def in_a_fork(function, store, scratch):
    scratch.mkdir(exist_ok=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_keeping, function, store, scratch).result()


def _keeping(function, store, scratch):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "cache")
    torch._inductor.config.compile_threads = 1
    torch.set_num_threads(1)
    keep_kernels(str(store), str(scratch), "cpu")
    with ThreadPoolExecutor(1) as thread:  # the forked one may have used OpenMP
        return thread.submit(function).result()


def libraries():
    """The number of kernel libraries that this process has loaded."""
    with open("/proc/self/maps") as maps:
        return len(
            {line.split()[4] for line in maps if os.environ["TORCHINDUCTOR_CACHE_DIR"] in line}
        )


def both_ways():
    def run():
        torch._dynamo.reset()
        return torch.compile(lambda x: (x.sin() @ x).softmax(-1))(x)

    x = torch.randn(32, 32)
    assert not joint_builds_used()
    together = run()
    assert joint_builds_used() and libraries() == 1
    keep_kernels(os.environ[STORE], os.path.dirname(os.environ[NOTES]), "cpu", together=False)
    assert torch.equal(run(), together)
    assert not joint_builds_used() and libraries() == 3
    return tally().counts()


def test_two_kernels_share_a_library_that_own_builds_never_use(store, tmp_path):
    assert in_a_fork(both_ways, store, tmp_path / "first")["kernels_built"] >= 4
    assert in_a_fork(both_ways, store, tmp_path / "second")["kernels_built"] == 0


def kernels(*bodies):
    compiler = AsyncCompile()
    sources = (
        f'{HEADER}{first}\nextern "C" void kernel(float* out) {{ {body} }}'
        for first, body in bodies
    )
    scope = {str(n): compiler.cpp_pybinding(["float*"], code) for n, code in enumerate(sources)}
    compiler.wait(scope)
    outputs = [torch.zeros(1) for _ in scope]
    for kernel, output in zip(scope.values(), outputs, strict=True):
        kernel(output)
    return [output.item() for output in outputs]


def with_a_clash():
    helper = 'extern "C" float helper() {{ return {}; }}'
    found = kernels(*((helper.format(number), "*out = helper();") for number in (1, 2)))
    return found, joint_builds_used()


def test_a_joint_build_that_fails_is_repeated_one_by_one(store, tmp_path):
    assert in_a_fork(with_a_clash, store, tmp_path) == ([1, 2], False)


def with_an_error():
    with pytest.raises(exc.CppCompileError) as raised:  # only the bindings may use Python.h
        kernels(("", "*out = 1;"), ("", "*out = PY_MAJOR_VERSION;"))
    return str(raised.value), cause_of(raised.value).text


def test_what_does_not_build_alone_gives_inductors_own_error(store, tmp_path):
    error, cause = in_a_fork(with_an_error, store, tmp_path)
    assert "PY_MAJOR_VERSION" in error and "joint" not in error
    assert "PY_MAJOR_VERSION" in cause and signature(cause) == "CppCompileError: C++ compile error"


def test_the_cause_of_a_workers_failure_is_its_last_line():
    cause = cause_of(SubprocException("Traceback:\n  File 'a.py'\nValueError: no such block\n"))
    assert cause.text.endswith("subprocess: ValueError: no such block")
    assert signature(cause.text).endswith("subprocess:")  # as earlier baselines have it


def test_a_first_assertion_precompiles_one_header(tmp_path):
    (script := tmp_path / "user.py").write_text(
        "import torch\n"
        "from compilegate.testing import assert_compiles\n"
        "assert_compiles(torch.sin, torch.randn(4), training=False, probes=[])\n"
    )
    env = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    assert execute([sys.executable, script], tmp_path, env).code == 0
    assert len(list(tmp_path.rglob("*.gch"))) == 1
