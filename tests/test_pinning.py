"""Hashes, index settings, nightlies, local wheels and builds, against a local index."""

import os
import re
import shutil
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.catalog.project import load_project
from compilegate.envs import candidates, indexes
from compilegate.envs import git as remotes
from compilegate.envs.installer import Installer
from compilegate.envs.lock_files import Lock, read_lock
from compilegate.envs.locks import lock_for
from compilegate.envs.pins import Build, parse_build
from compilegate.envs.wheels import release_requirement
from compilegate.running.workspace import all_pins, needs_of
from compilegate.support.errors import NetworkError
from compilegate.support.secrets import without_password
from helpers import ROOT, commit, git
from index import BUILD_BACKEND, ask, publish, python_of, settings_for

NIGHTLY = "3.1.dev20260102"


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "index"
    for name in ("numpy", "setuptools", "z3-solver", "soxr", "transformers"):
        publish(folder, name, "1.0")
    for version in ("2.0", "2.1", "2.1.1", "3.0"):
        publish(folder, "torch", version)
    publish(folder, "torchvision", "0.1", ["torch>=2.0"])
    publish(folder, "torchvision", "0.2", ["torch>=2.0"])
    publish(folder, "torchvision", "0.3", ["torch==3.0"])
    return folder


@pytest.fixture
def repo(repo, index, tmp_path, shared_cache, monkeypatch):
    repo.env.update(settings_for(index, shared_cache, tmp_path / "uv"))
    for name, value in repo.env.items():
        monkeypatch.setenv(name, value)
    repo.write("pins/torch.txt", "torch==2.0\n")
    repo.write("pins/vision.txt", "torchvision==0.1\n")
    return repo


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def lock_of(repo):
    return repo.root / "pins" / "locks" / "custom.txt"


def moved(repo, name, target):
    move = candidates.move(all_pins(load_project(repo.root)), name, target)
    return {pin.name: pin.version or pin.commit for pin in move.pins}


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_wheel_that_is_swapped_after_locking_is_refused(repo, index, tmp_path, installer):
    repo.env.update(COMPILEGATE_INSTALLER=installer, COMPILEGATE_CACHE=str(tmp_path / "cache"))
    assert repo.cli("lock", "custom").code == 0
    publish(index, "torch", "2.0", source="swapped = True")
    done = repo.cli("env", "custom", UV_CACHE_DIR=str(tmp_path / "another"))
    assert done.code == 2 and "hash" in done.text.lower()


def test_refreshing_a_lock_does_not_bless_a_swapped_wheel(repo, index, tmp_path):
    repo.cli("lock", "custom")
    before = read_lock(lock_of(repo)).packages["numpy==1.0"]
    publish(index, "numpy", "1.0", source="swapped = True")
    repo.write("pins/torch.txt", "torch==3.0")
    repo.cli("lock", "custom", UV_CACHE_DIR=str(tmp_path / "another"))
    assert read_lock(lock_of(repo)).packages["numpy==1.0"] == before
    upgraded = repo.cli("lock", "custom", "--upgrade", UV_CACHE_DIR=str(tmp_path / "third"))
    assert "the files of numpy==1.0 have changed" in upgraded.text


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_lock_without_hashes_gets_them_before_it_is_installed(repo, index, installer):
    repo.env["COMPILEGATE_INSTALLER"] = installer
    repo.cli("lock", "custom")
    whole = lock_of(repo).read_text()
    first = re.sub(r" \\\n +--hash=\S+", "", whole).replace("format 2", "format 1")
    publish(index, "numpy", "2.0")
    lock_of(repo).write_text(first)
    done = repo.cli("env", "custom", CI="true")
    assert done.code == 2 and "has no hashes. Run `compilegate lock`" in done.text
    for command in ("lock", "env"):
        lock_of(repo).write_text(first)
        assert repo.cli(command, "custom").code == 0
        assert lock_of(repo).read_text() == whole


def test_a_folder_of_wheels_gives_hashes_too(repo, index):
    repo.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=" ".join(map(str, index.iterdir())))
    repo.env["PIP_INDEX_URL"] = (index / "none").as_uri()
    assert repo.cli("env", "custom").code == 0
    assert not read_lock(lock_of(repo)).unhashed()


def test_another_build_brings_its_own_files_of_triton_but_of_nothing_else(repo, index, tmp_path):
    own = tmp_path / "whl" / "cu128"
    for folder, version in ((index, "2.0"), (own, "2.0+cu128")):
        publish(folder, "torch", version, ["triton==1.0"])
        publish(folder, "triton", "1.0", source=f"home = {folder.name!r}")
    repo.cli("lock", "custom")
    before = read_lock(lock_of(repo)).packages["numpy==1.0"]
    repo.write("pins/build.txt", own.as_uri())
    python = python_of(repo.cli("env", "custom", UV_CACHE_DIR=str(tmp_path / "another")))
    assert ask(python, "import triton; print(triton.home)") == "cu128"
    assert read_lock(lock_of(repo)).packages["numpy==1.0"] == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [("", "lacks numpy"), ("numpy\n", "no exact version"), ("numpy>=1\n", "no exact version")],
)
def test_strict_mode_refuses_a_lock_with_a_gap_and_lock_repairs_it(repo, edit, message):
    repo.cli("lock", "custom")
    whole = lock_of(repo).read_text()
    lock_of(repo).write_text(re.sub(r"numpy==1.0 \\\n.*\n", edit, whole))
    done = repo.cli("env", "custom", CI="true")
    assert done.code == 2 and message in done.text
    repo.cli("lock", "custom")
    assert lock_of(repo).read_text() == whole


@given(st.from_regex(r"[a-z0-9]{9,12}", fullmatch=True), st.sampled_from(["me:{}@", "{}@"]))
def test_a_password_stays_out_of_a_lock_and_comes_back_for_the_install(secret, user):
    declared = (
        f"acme @ https://{user.format(secret)}files.invalid/acme-1-py3-none-any.whl?t={secret}"
    )
    lock = Lock((), {without_password(declared): ()})
    assert secret not in lock.text()
    assert list(lock.with_passwords([declared])) == [declared]


def test_a_password_is_not_sent_to_a_host_that_the_lock_names_instead():
    lock = Lock((), {"acme @ https://other.invalid/acme.whl": ()})
    assert lock.with_passwords(["acme @ https://me:secret@files.invalid/a.whl"]) == lock.packages


def test_uv_toml_beats_pips_settings_for_installing_and_for_listing(repo, tmp_path, monkeypatch):
    shutil.copytree(tmp_path / "index", own := tmp_path / "own")
    publish(own, "torch", "9.0")
    repo.write("uv.toml", f'[[index]]\nurl = "{own.as_uri()}"\ndefault = true\n')
    monkeypatch.chdir(repo.root)
    repo.write("pins/vision.txt", "torchvision==0.2")
    assert moved(repo, "torch", "")["torch"] == "9.0"
    repo.write("pins/torch.txt", "torch==9.0")
    assert repo.cli("env", "custom").code == 0


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_index_that_is_down_is_not_blamed_on_the_pins(repo, monkeypatch, installer):
    project = load_project(repo.root)
    needs = needs_of(project, project.suite("custom"), "")
    settings = {"COMPILEGATE_INSTALLER": installer, "UV_HTTP_RETRIES": "0", "PIP_RETRIES": "1"}
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # it does not listen
        settings["PIP_INDEX_URL"] = f"http://127.0.0.1:{ours.getsockname()[1]}/simple"
        for name, value in {**settings, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(NetworkError, match="does not answer"):
            lock_for(needs, Installer(), strict=False)


def test_pips_proxy_and_client_certificate_reach_uv():
    listing = "global.proxy='http://proxy.invalid:3128'\ninstall.client-cert='/etc/me.pem'"
    variables = indexes.variables_for_uv(indexes.pip_settings(listing))
    assert variables["HTTPS_PROXY"] == "http://proxy.invalid:3128"
    assert variables["SSL_CLIENT_CERT"] == "/etc/me.pem"


@pytest.mark.parametrize(
    ("target", "wanted"), [("0.2", {"vision": "0.2"}), ("0.3", {"vision": "0.3", "torch": "3.0"})]
)
def test_moving_vision_moves_torch_only_if_it_must(repo, target, wanted):
    assert moved(repo, "vision", target) == wanted


def test_a_release_pin_moves_to_a_branch_and_torch_brings_its_own_pins(repo, tmp_path):
    files = {
        ".github/ci_commit_pins/vision.txt": "a" * 40,
        ".ci/docker/ci_commit_pins/triton.txt": "b" * 40,
    }
    head = commit(tmp_path / "torch", files)
    repo.write("pins/pins.toml", f"pins.torch.repository = '{(tmp_path / 'torch').as_uri()}'")
    assert moved(repo, "torch", "main") == {"torch": head, "vision": "a" * 40, "triton": "b" * 40}


def test_the_newest_nightly_is_found_in_its_own_index_and_installed(repo, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="COMPILEGATE_NIGHTLY_INDEX"):
        moved(repo, "torch", "nightly")
    nightlies = tmp_path / "whl" / "nightly" / "cpu"
    for version in ("3.1.dev20260101", NIGHTLY):
        publish(nightlies, "torch", f"{version}+cpu")
    monkeypatch.setenv("COMPILEGATE_NIGHTLY_INDEX", nightlies.as_uri())
    candidates.move(all_pins(load_project(repo.root)), "torch", "nightly").write(repo.root / "new")
    python = python_of(repo.cli("env", "custom", "--pins=new"))
    assert ask(python, "import torch; print(torch.__version__)") == f"{NIGHTLY}+cpu"


def test_vision_follows_torch_to_the_last_nightly_that_both_have(repo, tmp_path, monkeypatch):
    nightlies = tmp_path / "whl" / "nightly" / "cpu"
    for version in (NIGHTLY, "3.1.dev20260103"):
        publish(nightlies, "torch", f"{version}+cpu")
    publish(nightlies, "torchvision", "0.4.dev20260102+cpu", [f"torch=={NIGHTLY}"])
    monkeypatch.setenv("COMPILEGATE_NIGHTLY_INDEX", nightlies.as_uri())
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.pins = ['vision']")
    candidates.move(all_pins(load_project(repo.root)), "torch", "nightly").write(repo.root / "new")
    python = python_of(repo.cli("env", "mine", "--pins=new"))
    code = "import torch, torchvision; print(torch.__version__, torchvision.__version__)"
    assert ask(python, code) == f"{NIGHTLY}+cpu 0.4.dev20260102+cpu"


def test_a_conflict_with_a_nightly_is_not_called_an_unknown_release(repo, index):
    publish(index, "torch", NIGHTLY, ["numpy>5"])
    repo.write("pins/torch.txt", f"torch=={NIGHTLY}")
    assert "cannot be installed together" in repo.cli("env", "custom").text


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("CUDA 12.8", Build("cu128")),
        ("nightly", Build(nightly=True)),
        ("nightly https://a.invalid/x", Build("", True, "https://a.invalid/x")),
        ("cu130 nightly", Build("cu130", True)),
        (
            "https://a.invalid/nightly/rocm7.0/",
            Build("rocm7.0", True, "https://a.invalid/nightly/rocm7.0/"),
        ),
        ("https://a.invalid/simple", Build(index="https://a.invalid/simple")),
    ],
)
def test_a_build_reads_as_meant_and_is_written_back_alike(text, wanted):
    assert parse_build(text, "") == wanted == parse_build(wanted.text().strip(), "")


@pytest.mark.parametrize(
    ("build", "has_ours"), [("cu128", True), ("xpu", False), ("rocm7.0", False)]
)
def test_a_build_with_its_own_triton_gets_no_second_one(tmp_path, build, has_ours):
    (tmp_path / "build.txt").write_text(build)
    project = load_project(ROOT)
    pins = needs_of(project, project.suite("timm"), str(tmp_path)).pins
    asked = [release_requirement(pin, pins.build) for pin in pins.packages()]
    assert any(each.startswith("triton==") for each in asked) == has_ours


def test_a_pin_can_be_a_wheel_beside_it_whatever_others_ask_for(repo, tmp_path):
    publish(repo.root / "my wheels", "torch", "1.5", source="local = True")
    repo.write("pins/torch.txt", "../my wheels/torch/torch-1.5-py3-none-any.whl  # built here")
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.pins = ['vision']")
    assert ask(python_of(repo.cli("env", "mine")), "import torch; print(torch.local)") == "True"
    shutil.copytree(repo.root, tmp_path / "elsewhere")
    repo.root = tmp_path / "elsewhere"
    assert repo.cli("env", "mine", CI="true").code == 0


def test_an_index_with_a_password_is_never_written_to_build_txt():
    with pytest.raises(UsageError, match="netrc") as error:
        parse_build("https://me:a-secret@a.invalid/nightly/cpu", "")
    assert "a-secret" not in str(error.value)


def test_upstreams_requirements_file_is_a_pin_with_companions(repo):
    repo.write("pins/huggingface-requirements.txt", "transformers==1.0\nsoxr==1.0\n")
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.pins = ['huggingface']")
    python = python_of(repo.cli("env", "mine"))
    assert ask(python, "import soxr, transformers; print(soxr.__version__)") == "1.0"
    repo.write("pins/huggingface.txt", "transformers==1.0")
    assert "both pin huggingface" in repo.cli("env", "mine").text


@pytest.fixture
def library(repo, index, tmp_path):
    """Its package is in `python/`, and its build needs a tool, a variable and an edit."""
    publish(index, "tool", "1.0", program="echo the pinned tool")
    checks = """
import subprocess
assert subprocess.check_output(["tool"], text=True) == "the pinned tool\\n"
print(*range(100), sep="\\n")
assert "GITHUB_TOKEN" not in os.environ
assert os.environ["FLAVOUR"] == "mint", "error: another flavour"
"""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"setup.py": "", "pyproject.toml": system, "vendored/value.py": "VALUE = 17"}
    files["backend.py"] = BUILD_BACKEND.replace("Requires-Dist: helper\\n", "") + checks
    head = commit(tmp_path / "timm", {f"python/{name}": text for name, text in files.items()})
    repo.write("pins/timm.txt", head)
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.pins = ['timm']")
    repo.write(
        "pins/pins.toml",
        f"""
        [pins.timm]
        repository = '{(tmp_path / "timm").as_uri()}'
        build.requirements = ['tool']
        build.env.FLAVOUR = 'mint'
        build.folders = ['.', 'python']
        build.edits = [{{ file = 'python/vendored/value.py', old = '17', new = '20' }}]
        """,
    )
    repo.env.update(BUILD_LOG=os.devnull, GITHUB_TOKEN="not-for-builds")
    return repo


def test_a_recipe_gives_a_build_its_tools_variables_folder_and_edits(library):
    assert ask(python_of(library.cli("env", "mine")), "import timm; print(timm.VALUE)") == "20"


def test_what_a_backend_asks_for_through_its_hook_is_installed(repo, index, tmp_path):
    publish(index, "cmake", "4.0", program="echo from the hook")
    backend = BUILD_BACKEND.replace("Requires-Dist: helper\\n", "").replace(
        "    import torch\n",
        "    import torch\n    assert os.popen('cmake').read() == 'from the hook\\n'\n",
    )
    hook = "def get_requires_for_build_wheel(config_settings): return ['cmake', 'torch>=3']"
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": system, "backend.py": backend + hook, "vendored/value.py": ""}
    repo.write("pins/timm.txt", commit(tmp_path / "timm", files))
    repo.write("pins/pins.toml", f"pins.timm.repository = '{(tmp_path / 'timm').as_uri()}'")
    repo.write("pyproject.toml", "tool.compilegate.suites.mine.pins = ['timm']")
    python_of(repo.cli("env", "mine", BUILD_LOG=str(tmp_path / "builds")))
    assert (tmp_path / "builds").read_text() == "2.0\n"


def test_a_failed_build_names_its_error_and_keeps_its_whole_log(library, tmp_path):
    done = library.cli("env", "mine", FLAVOUR="lime", COMPILEGATE_CACHE=str(tmp_path / "cache"))
    (log,) = tmp_path.glob("cache/logs/timm-*.log")
    assert done.code == 2 and "error: another flavour" in done.text and str(log) in done.text
    assert {"0", "99"} <= set(log.read_text().split())


def test_asking_whether_a_remote_answers_downloads_no_pull_requests(repo, tmp_path, monkeypatch):
    head = commit(tmp_path / "remote", {})
    git(tmp_path / "remote", "update-ref", "refs/pull/1/head", head)
    monkeypatch.setenv("GIT_TRACE_PACKET", str(tmp_path / "trace"))
    assert remotes.remote_head((tmp_path / "remote").as_uri(), "main")
    assert "refs/heads/main" in (trace := (tmp_path / "trace").read_text())
    assert "refs/pull" not in trace


def test_versions_in_pin_sets_become_locked_folders_and_jobs(repo):
    repo.write(
        "pyproject.toml",
        "[tool.compilegate.configs.cpu_inductor_custom]\npin_sets = ['torch>=2.1']",
    )
    assert "Run `compilegate lock`" in repo.cli("matrix", "pull").text
    assert repo.cli("lock").code == 0
    assert (repo.root / "pins" / "torch-2.1.1" / "torch.txt").read_text() == "torch==2.1.1\n"
    assert repo.cli("env", "custom", "--pins=pins/torch-3.0", CI="true").code == 0
    assert re.findall(r'"pins": "(.*?)"', repo.cli("matrix", "pull").out) == [
        "pins/torch-2.1.1",
        "pins/torch-3.0",
    ]
