"""Pins, locks and envs, with real git, virtualenv, uv and pip, against a local index."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.catalog.project import load_project
from compilegate.envs import candidates
from compilegate.envs.installer import Installer
from compilegate.envs.locks import lock_for
from compilegate.envs.pins import Pin, PinSet, parse_pin
from compilegate.running.workspace import needs_of
from helpers import ROOT, commit, git
from index import BUILD_BACKEND, ask, publish, python_of, settings_for

TORCH = Pin(
    name="torch", package="torch", module="torch", repository="https://example.invalid/torch"
)
ONE, TWO = "1a" * 20, "2b" * 20


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    index = tmp_path_factory.mktemp("index")
    for name in ("numpy", "setuptools", "z3-solver", "helper", "torchaudio"):
        publish(index, name, "1.0")
    for version, built_from in (("1.0", ONE), ("1.0+cpu", ONE), ("2.0", TWO), ("3.0", "")):
        publish(index, "torch", version, ["helper"], built_from)
    publish(index, "torch", "4.0", source="raise OSError('libcuda is missing')")
    for version in ("1.0", "2.0"):
        publish(index, "torchvision", f"0.{version}", [f"torch=={version}"])
    return settings_for(index, tmp_path_factory.mktemp("cache"), tmp_path_factory.mktemp("uv"))


@pytest.fixture
def repo(repo, settings):
    repo.env.update(settings)
    repo.write("pins/torch.txt", "torch==2.0\n")
    return repo


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"{ONE}\n", ("", ONE, "")),
        ("torch==2.14.1", ("2.14.1", "", "")),
        (f"# why\n\n  {ONE.upper()} \nTorch == 2.14.1  # release\n", ("2.14.1", ONE, "")),
        (
            f"torch @ git+https://example.invalid/fork.git@{ONE}",
            ("", ONE, "https://example.invalid/fork.git"),
        ),
    ],
)
def test_the_forms_of_a_pin(text, wanted):
    pin = parse_pin(TORCH, text, "torch.txt")
    assert (pin.version, pin.commit, pin.url) == wanted
    assert parse_pin(TORCH, pin.text(), "torch.txt") == pin


@pytest.mark.parametrize(
    "text",
    [
        *("", "# nothing", "main", "5c48869", "1234567", "torch>=2", "torch==2.*", "numpy==1.0"),
        *(
            f"{ONE}\n{TWO}",
            "torch==1.0 --index-url=x",
            "-e .",
            "--upload-pack=touch",
            "torch==1.0; x",
        ),
        *(
            f"git+ext::sh@{ONE}",
            f"git+ssh://-oProxyCommand=x@{ONE}",
            "git+https://example.invalid/x@main",
        ),
    ],
)
def test_a_malformed_pin_is_refused(text):
    with pytest.raises(UsageError, match=r"torch\.txt"):
        parse_pin(TORCH, text, "torch.txt")


@given(
    st.lists(
        st.sampled_from(
            ["torch", "==", "1.0", ONE, "-", "--x", " ", "\n", "git+https://", "h", "@", "#", ";"]
        ),
        max_size=7,
    )
)
def test_no_text_in_a_pin_becomes_an_option(parts):
    try:
        pin = parse_pin(TORCH, "".join(parts), "torch.txt")
    except UsageError:
        return
    for value in (pin.version, pin.commit, pin.remote):
        assert not value.startswith("-") and len(value.split()) <= 1


@pytest.mark.parametrize("overlay", ["", "pins/torch-2.3", "pins/torch-2.11"])
def test_the_committed_locks_match_the_pins_and_name_no_index(overlay):
    project = load_project(ROOT)
    newer = () if overlay.endswith("2.3") else ("tiny", "ops", "fused")
    for name in ("torchbench", "timm", "huggingface", "custom", *newer):
        needs = needs_of(project, project.suite(name), overlay and str(ROOT / overlay))
        lock = lock_for(needs, Installer(), strict=True)
        assert "://" not in lock.text() and not lock.unhashed()
        assert ("transformers" in lock.versions()) == (
            name in ("torchbench", "huggingface", "tiny")
        )


def test_an_env_is_locked_verified_isolated_and_shared(repo):
    (repo.root / "pins" / "torch.txt").write_bytes(f"{TWO}\r\ntorch==2.0\r\n".encode("utf-16"))
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: repo.cli("env", "custom", PYTHONPATH=str(ROOT)), range(3)))
    (python,) = set(map(python_of, runs))
    assert sum("building the custom env" in each.text for each in runs) <= 1
    assert f"commit {TWO} verified" in runs[0].out
    assert "helper==1.0" in (repo.root / "pins" / "locks" / "custom.txt").read_text()
    assert (
        ask(
            python,
            "import importlib.util as u, torch; print(torch.__version__, u.find_spec('nox'))",
        )
        == "2.0 None"
    )
    assert python_of(repo.cli("env", "micro")) == python


def test_a_wheel_from_another_commit_fails_and_one_without_says_so(repo):
    repo.write("pins/torch.txt", f"{ONE}\ntorch==2.0\n")
    done = repo.cli("env", "custom")
    assert done.code == 2 and f"was built from {TWO}" in done.text
    repo.write("pins/torch.txt", f"{ONE}\ntorch==3.0\n")
    assert "checked by version only" in repo.cli("env", "custom").out


def test_a_stale_lock_is_refreshed_or_in_strict_mode_an_error(repo):
    python_of(repo.cli("env", "custom"))
    repo.write("pins/torch.txt", "torch==3.0\n")
    strict = repo.cli("env", "custom", CI="true")
    assert strict.code == 2 and "--no-strict" in strict.text
    assert "no longer matches" in repo.cli("env", "custom", "--no-strict", CI="true").text
    assert repo.cli("env", "custom", CI="true").code == 0
    with (repo.root / "pins" / "locks" / "custom.txt").open("a") as lock:
        lock.write("--index-url=elsewhere\n")
    assert "is no requirement" in repo.cli("env", "custom").text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("torch", "torch==2.1", "Did you mean '2.0'"),
        ("torch", "torch==4.0", "libcuda is missing"),
        ("torhc", "torch==2.0", "Did you mean 'torch'"),
        ("build", "--cpu", "no torch build"),
    ],
)
def test_a_pin_that_cannot_work_says_why(repo, name, text, message):
    repo.write(f"other/{name}.txt", text)
    done = repo.cli("env", "custom", "--pins=other")
    assert done.code == 2 and message in done.text


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_overlay_names_a_build_and_adds_a_pin(repo, installer, tmp_path):
    repo.write(
        "pyproject.toml",
        "[tool.compilegate]\npins.audio.package = 'torchaudio'\nsuites.mine.pins = ['audio']",
    )
    for name, text in (("torch", "torch==1.0"), ("build", "CPU"), ("audio", "torchaudio==1.0")):
        repo.write(f"other/{name}.txt", text)
    done = repo.cli(
        "env",
        "mine",
        "--pins=other",
        COMPILEGATE_INSTALLER=installer,
        COMPILEGATE_CACHE=str(tmp_path / "cache"),
    )
    assert ask(python_of(done), "import torch, torchaudio; print(torch.__version__)") == "1.0+cpu"
    assert not (repo.root / "pins" / "locks").exists()


@pytest.mark.parametrize("damage", ["../../ready.json", "../lib/*/site-packages/helper-*"])
def test_a_half_built_or_altered_env_is_not_reused(repo, damage):
    python = python_of(repo.cli("env", "custom"))
    (victim,) = python.parent.glob(damage)
    shutil.rmtree(victim) if victim.is_dir() else victim.unlink()
    again = repo.cli("env", "custom")
    assert (
        "building" in again.text
        and ask(python_of(again), "import helper; print('whole')") == "whole"
    )


def test_kill_9_during_an_install_corrupts_nothing(repo, tmp_path):
    repo.env["COMPILEGATE_CACHE"] = str(tmp_path / "cache")
    command = [sys.executable, "-m", "compilegate", "env", "custom"]
    with subprocess.Popen(command, cwd=repo.root, env={**os.environ, **repo.env}) as process:
        while not list(tmp_path.glob("cache/envs/*/*/bin")):
            assert process.poll() is None
        process.kill()
    assert not list(tmp_path.glob("cache/envs/*/ready.json"))
    python = python_of(repo.cli("env", "custom"))
    assert ask(python, "import torch; print(torch.__version__)") == "2.0"
    assert "0 removed" in repo.cli("prune").out and python.exists()
    assert "1 removed" in repo.cli("prune", "--days=0").out and not python.exists()


def test_prune_leaves_what_others_keep_in_the_cache_folder(repo, tmp_path):
    theirs = [f"envs/{'a' * 20}/data", "envs/mine/ready.json", "scratch/tmp1/a", "kernels/a.zip"]
    for path in (tmp_path / "cache" / name for name in (*theirs, "scratch/compilegate-1/left")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
        for old in (path, path.parent):
            os.utime(old, (0, 0))
    assert repo.cli("prune", "--days=0", COMPILEGATE_CACHE=str(tmp_path / "cache")).code == 0
    assert all((tmp_path / "cache" / name).exists() for name in theirs)
    assert not (tmp_path / "cache/scratch/compilegate-1").exists()


def test_a_commit_is_fetched_with_submodules_and_built_once_for_each_torch(repo, tmp_path):
    commit(tmp_path / "vendored", {"value.py": "VALUE = 42"})
    library = tmp_path / "timm"
    system = (
        '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    commit(library, {"pyproject.toml": system, "backend.py": BUILD_BACKEND})
    git(library, "submodule", "add", (tmp_path / "vendored").as_uri(), "vendored")
    pinned = commit(library, {})
    commit(library, {"backend.py": "raise SystemExit('the head is not the pin')"})
    table = f"[tool.compilegate]\npins.timm.repository = '{library.as_uri()}'\n"
    table += "suites.mine.pins = ['timm']\n"
    repo.write(
        "pyproject.toml", table + "suites.more = { pins = ['timm'], requirements = ['torchaudio'] }"
    )
    repo.write("pins/timm.txt", pinned)
    repo.env["BUILD_LOG"] = str(log := tmp_path / "builds")

    assert ask(python_of(repo.cli("env", "mine")), "import timm; print(timm.VALUE)") == "42"
    python_of(repo.cli("env", "more"))
    assert log.read_text().split() == ["2.0"]
    repo.write("pins/torch.txt", "torch==3.0")
    python_of(repo.cli("env", "mine"))
    assert log.read_text().split() == ["2.0", "3.0"]

    repo.write("pins/timm.txt", ONE)
    done = repo.cli("env", "mine")
    assert done.code == 2 and f"cannot fetch commit {ONE}" in done.text


def test_releases_come_from_the_users_index_and_tied_pins_move_together(settings, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    torch = TORCH.at(version="1.0", commit=ONE)
    pins = {
        "torch": torch,
        "vision": Pin(name="vision", package="torchvision", follows_torch=True, version="0.1.0"),
    }
    assert candidates.moved_to(torch, "") == TORCH.at(version="4.0")
    moved = candidates.move(PinSet(pins, ()), "torch", "2.0").pins
    assert [(each.name, each.version) for each in moved] == [("torch", "2.0"), ("vision", "0.2.0")]
    steps = candidates.between(torch, TORCH.at(version="4.0"))
    assert [each.version for each in steps] == ["1.0", "2.0", "3.0", "4.0"]


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_local_wheel_is_installed_and_a_rebuilt_one_replaces_it(repo, tmp_path, installer):
    wheel = tmp_path / "acme" / "acme-1.0-py3-none-any.whl"
    repo.write(
        "pyproject.toml", f'tool.compilegate.suites.mine.requirements = ["acme @ {wheel.as_uri()}"]'
    )
    for build in ("first", "second"):
        publish(tmp_path, "acme", "1.0", source=f"build = {build!r}")
        python = python_of(repo.cli("env", "mine", COMPILEGATE_INSTALLER=installer))
        assert ask(python, "import acme; print(acme.build)") == build


def test_an_edit_to_a_requirement_in_a_folder_is_installed(repo, tmp_path):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = BUILD_BACKEND.replace("import torch", "import sys as torch").replace(
        "__version__", "version"
    )
    commit(
        tmp_path / "timm", {"pyproject.toml": system, "backend.py": backend.replace("0.0", "2.0")}
    )
    requirement = f"timm @ {(tmp_path / 'timm').as_uri()}"
    repo.write("pyproject.toml", f'tool.compilegate.suites.mine.requirements = ["{requirement}"]')
    for value in "12":
        commit(tmp_path / "timm", {"vendored/value.py": f"VALUE = {value}"})
        python = python_of(repo.cli("env", "mine", BUILD_LOG=os.devnull))
        assert ask(python, "import timm; print(timm.VALUE)") == value


def test_a_marker_cannot_carry_an_installer_option(repo):
    repo.write("pins/pins.toml", "pins.torch = { marker = \"os_name != 'x'\\n--no-index\" }")
    done = repo.cli("env", "custom")
    assert done.code == 2 and "`marker` must be" in done.text
