"""``pytest --compilegate=mylib``. Without that flag, nothing here imports or does anything."""

from __future__ import annotations

import argparse
from typing import Any

import pytest

_FLAG = "--compilegate"
_WATCHER = "compilegate_watcher"  # every pytest loads this file, and an old one has no stash


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("compilegate", "checking torch.compile against eager").addoption
    add(
        _FLAG,
        action="append",
        nargs="?",
        const="",
        metavar="PACKAGE",
        help="check the calls that the tests make of this package's modules, and of whatever "
        "they compile themselves; a module or function that is named is checked too",
    )
    add(
        f"{_FLAG}-flags",
        default="",
        metavar="FLAGS",
        help='flags of `compilegate bench` for that check, as in "--backend aot_eager"',
    )
    add(f"{_FLAG}-record", help=argparse.SUPPRESS)  # a session checks that folder itself


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest, which may import the package and so compile its functions."""
    _watcher(early_config, early_config.known_args_namespace.compilegate)


def pytest_configure(config: pytest.Config) -> None:
    if watcher := _watcher(config, config.getoption(_FLAG)):
        from .testing.watching import Watching

        config.pluginmanager.register(Watching(config, watcher), "compilegate-watching")
    elif config.getoption(f"{_FLAG}-flags"):
        raise pytest.UsageError(f"{_FLAG}-flags does nothing alone. Pass {_FLAG}=PACKAGE too.")


def _watcher(config: pytest.Config, names: list[str] | None) -> Any:
    if names is not None and not hasattr(config, _WATCHER):
        from compilegate_runner.watching.watcher import Watcher

        from .support.errors import UsageError
        from .support.recordings import watch_of

        try:
            setattr(config, _WATCHER, Watcher(watch_of(names)))
        except UsageError as error:
            hint = f"Before a test's path, write {_FLAG}=PACKAGE, or {_FLAG}= for no package."
            raise pytest.UsageError(f"{_FLAG}: {error} {hint}") from None
    return getattr(config, _WATCHER, None)
