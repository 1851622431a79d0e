"""Shallow, cached checkouts of pinned commits."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..support import commands
from ..support.cache import cache_directory, locked, scratch_folder
from ..support.console import notice
from ..support.errors import NetworkError, UsageError
from .pins import Pin

_REACH_SECONDS = 8
# A hook's environment would point git at the user's repository instead of ours.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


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


def default_branch(folder: Path) -> str:
    """The remote's, or else ``master`` if there is such a branch, or one is about to be made."""
    with suppress(commands.CommandFailed):
        return git("symbolic-ref", "--short", "refs/remotes/origin/HEAD", cwd=folder).partition(
            "/"
        )[2]
    with suppress(commands.CommandFailed):
        branches = git("branch", "--format=%(refname:short)", cwd=folder).split()
        branches = branches or [git("branch", "--show-current", cwd=folder)]
        if "master" in branches and "main" not in branches:
            return "master"
    return "main"


def require_reachable(url: str) -> None:
    """Asks for refs that no one has. ``ls-remote`` would download every pull request's."""
    with _empty_repository() as folder:
        try:
            nothing = "refs/compilegate/*:refs/compilegate/*"
            git("fetch", "--no-tags", "--", url, nothing, cwd=folder, timeout=_REACH_SECONDS)
        except commands.CommandFailed as error:
            raise NetworkError(
                f"cannot reach {url}: {error.output.partition(chr(10))[0]}"
            ) from None


def remote_head(url: str, ref: str) -> str:
    """The commit of a remote's branch or tag, or of its ``HEAD``; empty if there is none."""
    require_reachable(url)
    kinds = () if ref == "HEAD" or ref.startswith("refs/") else ("--heads", "--tags")
    lines = git("ls-remote", *kinds, "--", url, ref, f"{ref}^{{}}").splitlines()
    found = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
    names = (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref)
    return next((found[name] for name in names if name in found), "")


def files_at(pin: Pin, paths: Iterable[str]) -> dict[str, str]:
    """The texts of those of the files that the pin's commit has. No other is downloaded."""
    with _empty_repository() as folder:
        _fetch_commit(pin, folder, "--filter=blob:none")
        present = git("ls-tree", "--name-only", pin.commit, "--", *paths, cwd=folder).splitlines()
        return {path: git("show", f"{pin.commit}:{path}", cwd=folder) for path in present}


@contextmanager
def _empty_repository() -> Iterator[Path]:
    with scratch_folder() as folder:
        git("init", "--quiet", "--bare", folder)
        yield Path(folder)


def _fetch_commit(pin: Pin, repository: Path, *flags: str) -> None:
    require_reachable(pin.remote)
    git("remote", "add", "--", "origin", pin.remote, cwd=repository)
    try:
        git("fetch", "--quiet", "--depth=1", *flags, "origin", pin.commit, cwd=repository)
    except commands.CommandFailed as error:
        raise UsageError(
            f"cannot fetch commit {pin.commit} of {pin.remote}. "
            f"Check that the commit in {pin.file} exists there.\n{error.output}"
        ) from None


def checkout(pin: Pin) -> Path:
    """A work tree of the pin's commit. It appears under its final name only once it is whole."""
    target = cache_directory("checkouts") / f"{pin.name}-{pin.commit}"
    with locked(target.name, f"another session to fetch {pin.name}"):
        if target.exists() and not _intact(target, pin.commit):
            notice(f"{target} was changed, so it is fetched again")
            shutil.rmtree(target)
        if not target.exists():
            with scratch_folder() as scratch:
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
    notice(f"fetching {pin.name} at {pin.label}")
    git("init", "--quiet", tree)
    _fetch_commit(pin, tree)
    git("checkout", "--quiet", "--detach", pin.commit, cwd=tree)
    if submodules:
        # A local repository may have local submodules; a remote one must not reach into this disk.
        local = (
            ["-c", "protocol.file.allow=always"] if pin.remote.startswith(("file:", "/")) else []
        )
        git(
            *local, "submodule", "update", "--quiet", "--init", "--recursive", "--depth=1", cwd=tree
        )
