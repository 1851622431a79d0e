"""The one pull request of a branch that we keep."""

from __future__ import annotations

import argparse
import os
from dataclasses import dataclass

from ..ci.github import GitHub
from ..envs.git import git
from ..support.console import notice
from ..support.errors import UsageError
from .branch import Branch

_DEFAULT_TOKEN_NOTE = (
    "This pull request was made with a workflow's default token, so it starts no workflows. "
    "Close and reopen it to start them, or set the `BUMP_TOKEN` secret."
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
