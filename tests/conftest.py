import os
import shutil

import hypothesis
import pytest
from selenium import webdriver

from compilegate.support.cache import cache_directory
from github_server import serve
from helpers import Repo

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _a_laptop():
    """The tests must behave the same in CI as anywhere else, and never find a real token."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GITHUB_", "GH_", "GIT_CONFIG")) or name in ("CI", "DASHBOARD_TAG"):
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # hundreds of processes start
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        # Whatever names GitHub finds nothing there, at once, even on a machine that reaches it.
        patch.setenv("GIT_CONFIG_COUNT", "1")
        patch.setenv("GIT_CONFIG_KEY_0", "url.file:///nowhere/.insteadOf")
        patch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
        yield


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def cache_with_own_locks(tmp_path_factory):
    """A timed run would otherwise wait for the other worker's tests, and they for it."""
    assert Repo(tmp_path_factory.mktemp("repo")).cli("env", "custom").code == 0
    own = tmp_path_factory.mktemp("cache")
    for folder in cache_directory().iterdir():
        if folder.name not in ("locks", "scratch"):
            (own / folder.name).symlink_to(folder)
    return own


@pytest.fixture
def timing(repo, cache_with_own_locks):
    repo.env["COMPILEGATE_CACHE"] = str(cache_with_own_locks)


@pytest.fixture
def github(monkeypatch):
    with serve() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def browser():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("Chromium's driver is not installed")
    options = webdriver.ChromeOptions()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", *quiet]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium
