"""A branch that is made without touching the work tree or the index, and its one pull request."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..envs.git import git
from ..support.commands import CommandFailed
from ..support.console import notice
from ..support.errors import UsageError
from .github import GitHub

# It names the tree, so that it does not survive an amendment.
_TRAILER = "Bumped-by: compilegate"


@dataclass(frozen=True)
class Branch:
    root: Path
    name: str

    def require_ready(self, *folders: Path) -> None:
        """Checked before the comparison, which may take hours."""
        try:
            self._git("rev-parse", "--verify", "HEAD")
        except CommandFailed:
            raise UsageError(
                "this makes a branch, so it needs a git repository with a commit."
            ) from None
        if changed := self._git("status", "--porcelain", "--", *folders):
            raise UsageError(
                f"the branch starts from what is committed. Commit or stash:\n{changed}"
            )
        if (
            f"branch refs/heads/{self.name}"
            in self._git("worktree", "list", "--porcelain").splitlines()
        ):
            raise UsageError(
                f"{self.name} is checked out. Switch to the branch that it should start from."
            )
        if tip := self._git("for-each-ref", "--format=%(objectname)", f"refs/heads/{self.name}"):
            self._require_ours(tip)

    def commit(self, files: Mapping[Path, Path], subject: str, body: str) -> str:
        """``files`` maps a place in the repository to its new contents.

        The dates are the parent's, so that the same bump gives the same commit on any day.
        """
        top = Path(self._git("rev-parse", "--show-toplevel"))
        date = self._git("show", "--no-patch", "--format=%cI", "HEAD")
        with tempfile.TemporaryDirectory() as scratch:
            env = {
                "GIT_INDEX_FILE": f"{scratch}/index",
                "GIT_AUTHOR_DATE": date,
                "GIT_COMMITTER_DATE": date,
            }
            git("read-tree", "HEAD", cwd=top, env=env)
            for place, source in files.items():
                blob = self._git("hash-object", "-w", source)
                entry = f"100644,{blob},{place.resolve().relative_to(top)}"
                git("update-index", "--add", "--cacheinfo", entry, cwd=top, env=env)
            tree = git("write-tree", cwd=top, env=env)
            message = ["-m", subject, "-m", body, "-m", f"{_TRAILER} {tree}"]
            commit = git(
                *self._identity(), "commit-tree", tree, "-p", "HEAD", *message, cwd=top, env=env
            )
        self._git("update-ref", f"refs/heads/{self.name}", commit)
        return commit

    def push(self, remote: str) -> None:
        ref = f"refs/heads/{self.name}"
        tip = self._git("ls-remote", "--", remote, ref).partition("\t")[0]
        if tip:
            self._git("fetch", "--quiet", "--", remote, ref)
            self._require_ours(tip)
        self._git(
            "push", "--quiet", f"--force-with-lease={ref}:{tip}", "--", remote, f"{ref}:{ref}"
        )

    def _require_ours(self, tip: str) -> None:
        tree, *message = self._git("show", "--no-patch", "--format=%T%n%B", tip).splitlines()
        if f"{_TRAILER} {tree}" not in message:
            raise UsageError(
                f"someone has added commits to {self.name}. Merge or delete that branch first."
            )

    def _identity(self) -> list[str]:
        with suppress(CommandFailed):
            self._git("var", "GIT_COMMITTER_IDENT")
            return []
        return ["-c", "user.name=compilegate", "-c", "user.email=compilegate@localhost"]

    def _git(self, *arguments: str | Path) -> str:
        return git(*arguments, cwd=self.root)


_DEFAULT_TOKEN_NOTE = (
    "This pull request was made with a workflow's default token, so its runs wait for approval. "
    'Select "Approve workflows to run", or set the `BUMP_TOKEN` secret.'
)


def add_publishing_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pr", action="store_true", help="push, and open or update a pull request")
    parser.add_argument("--remote", default="origin", help="the remote to push to (origin)")
    parser.add_argument("--base", help="the pull request's base (default: the current branch)")


@dataclass(frozen=True)
class PullRequest:
    github: GitHub
    branch: Branch
    remote: str
    base: str

    @classmethod
    def prepared(cls, branch: Branch, remote: str, base: str | None) -> PullRequest:
        """Whatever would stop it is found now, and not after hours of work."""
        base = base or git("branch", "--show-current", cwd=branch.root)
        if not base:
            raise UsageError("HEAD is on no branch. Pass --base, for the pull request.")
        github = GitHub(git("remote", "get-url", "--", remote, cwd=branch.root))
        if _has_default_token():
            github.require_may_open_pull_requests(base)
        return cls(github, branch, remote, base)

    def publish(self, title: str, body: str) -> str:
        if _has_default_token():
            notice(_DEFAULT_TOKEN_NOTE)
            body = f"{_DEFAULT_TOKEN_NOTE}\n\n{body}"
        self.branch.push(self.remote)
        return self.github.set_pull_request(self.branch.name, self.base, title, body)


def _has_default_token() -> bool:
    return os.environ.get("COMPILEGATE_DEFAULT_TOKEN") == "true"
