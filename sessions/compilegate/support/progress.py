"""A live line on a terminal. Logs and CI get the plain notices alone."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .console import harmless, one_line


@contextmanager
def live(describe: Callable[[], str]) -> Iterator[None]:
    """Show what ``describe`` gives, several times a second, below whatever else is printed."""
    if not sys.stderr.isatty() or os.environ.get("CI"):
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def line() -> Spinner:
        spinner.update(text=Text(harmless(one_line(describe())), no_wrap=True, overflow="ellipsis"))
        return spinner

    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, get_renderable=line, transient=True, redirect_stdout=False):
        yield
