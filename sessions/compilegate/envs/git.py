"""Shallow, cached checkouts of pinned commits."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..support import commands
from ..support.cache import cache_directory, locked
from ..support.console import notice
from ..support.errors import UsageError
from .pins import Pin

_REACH_SECONDS = 8
# A hook's environment would point git at the user's repository instead of ours.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Unreachable(UsageError):
    pass


def git(
    *arguments: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    inherited = {
        name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
    }
    stalls = {"GIT_HTTP_LOW_SPEED_LIMIT": "100", "GIT_HTTP_LOW_SPEED_TIME": "120"}
    env = {**stalls, **inherited, **(env or {}), "GIT_TERMINAL_PROMPT": "0"}
    return commands.run(["git", *arguments], cwd=cwd, env=env, timeout=timeout).strip()


def state_of(folder: Path) -> tuple[str, bool]:
    """The commit of the repository here, if any, and whether it has edits or new Python files."""
    try:
        commit = git("rev-parse", "--verify", "HEAD", cwd=folder)
        edited = git("--no-optional-locks", "status", "--porcelain", "-uno", cwd=folder)
        added = git("ls-files", "--others", "--exclude-standard", "--", "*.py", cwd=folder)
    except commands.CommandFailed:
        return "", False
    return commit, bool(edited or added)


def remote_head(url: str, ref: str = "HEAD") -> str:
    """The commit that a remote ref points to. Also the quick test of whether a remote answers."""
    try:
        lines = git("ls-remote", "--", url, ref, f"{ref}^{{}}", timeout=_REACH_SECONDS).split("\n")
    except commands.CommandFailed as error:
        raise Unreachable(f"cannot reach {url}: {error.output.splitlines()[0]}") from None
    return lines[-1].partition("\t")[0]


def checkout(pin: Pin) -> Path:
    """A work tree of the pin's commit. It appears under its final name only once it is whole."""
    target = cache_directory("checkouts") / f"{pin.name}-{pin.commit}"
    with locked(target.name, f"another session to fetch {pin.name}"):
        if target.exists() and not _intact(target, pin.commit):
            notice(f"{target} was changed, so it is fetched again")
            shutil.rmtree(target)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=cache_directory("scratch")) as scratch:
                fetch(pin, Path(scratch, "tree"), submodules=False)
                Path(scratch, "tree").rename(target)
    return target


def _intact(tree: Path, commit: str) -> bool:
    try:
        git("--git-dir=.git", "diff", "--quiet", commit, cwd=tree)
    except commands.CommandFailed:
        return False
    return True


def fetch(pin: Pin, tree: Path, *, submodules: bool) -> None:
    remote_head(pin.remote)
    notice(f"fetching {pin.name} at {pin.label}")
    git("init", "--quiet", tree)
    git("remote", "add", "--", "origin", pin.remote, cwd=tree)
    try:
        git("fetch", "--quiet", "--depth=1", "origin", pin.commit, cwd=tree)
    except commands.CommandFailed as error:
        raise UsageError(
            f"cannot fetch commit {pin.commit} of {pin.remote}. "
            f"Check that the commit in {pin.name}.txt exists there.\n{error.output}"
        ) from None
    git("checkout", "--quiet", "--detach", pin.commit, cwd=tree)
    if submodules:
        # A local repository may have local submodules; a remote one must not reach into this disk.
        local = (
            ["-c", "protocol.file.allow=always"] if pin.remote.startswith(("file:", "/")) else []
        )
        git(
            *local, "submodule", "update", "--quiet", "--init", "--recursive", "--depth=1", cwd=tree
        )
