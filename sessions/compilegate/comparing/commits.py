"""The repository's own commits, checked out apart from its work tree."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..catalog.project import Project, load_project
from ..envs.git import git
from ..store.history import Commit
from ..support.cache import cache_directory, locked
from ..support.commands import CommandFailed
from ..support.errors import UsageError
from ..support.files import digest

_FORMAT = "--format=%H %ct %s"


@dataclass(frozen=True)
class Repository:
    """``root`` is the project's, which may lie below the top of its repository."""

    root: Path

    def commit(self, ref: str) -> Commit:
        return self._log(ref, "--max-count=1", "--end-of-options", f"{ref}^{{commit}}")[0]

    def commits(self, span: str) -> list[Commit]:
        """Oldest first, along first parents. ``A..B`` starts with A, which B is compared with."""
        start, dots, end = span.partition("..")
        if end.startswith("."):
            raise UsageError(f"{span!r} has three dots. Write two, as in HEAD~5..HEAD.")
        if not dots:
            return self._log(span, "--first-parent", "--reverse", "--end-of-options", span)
        first, last = self.commit(start or "HEAD"), self.commit(end or "HEAD")
        later = self._log(span, "--first-parent", "--reverse", f"{first.id}..{last.id}")
        if first != last and not later:
            raise UsageError(f"{end or 'HEAD'} does not come after {start}. Swap the ends.")
        return [first, *later]

    def in_order(self, commits: Iterable[Commit]) -> list[Commit]:
        """By time. Git's order settles ties, such as a rebase leaves."""
        try:
            ranks = git("rev-list", "--topo-order", "--all", cwd=self.root).split()
        except CommandFailed:
            ranks = []
        rank = {commit: -index for index, commit in enumerate(ranks)}
        return sorted(commits, key=lambda commit: (commit.time, rank.get(commit.id, 0)))

    def _log(self, named: str, *arguments: str) -> list[Commit]:
        try:
            lines = git("log", "--no-show-signature", _FORMAT, *arguments, "--", cwd=self.root)
        except CommandFailed as error:
            raise UsageError(
                f"{named!r} names no commit here. Check it, and that the clone is deep enough."
                f"\n{error.output.partition(chr(10))[0]}"
            ) from None
        parts = ([*line.split(" ", 2), ""] for line in lines.split("\n") if line)
        return [Commit(commit, int(time), subject) for commit, time, subject, *_ in parts]

    def changed_code(self, old: str, new: str) -> list[str]:
        """The files other than pins that differ between two refs."""
        commits = (self.commit(old).id, self.commit(new).id)
        return git(
            "diff", "--name-only", *commits, "--", ":/", ":!pins", cwd=self.root
        ).splitlines()

    @contextmanager
    def at(self, commit: str) -> Iterator[Project]:
        """The project at that commit, with the working folder moved to its place there.

        The checkout always has the same path, so that an env which holds the project is shared.
        """
        top = Path(git("rev-parse", "--show-toplevel", cwd=self.root)).resolve()
        tree, here = cache_directory("commits").resolve() / digest(top), Path.cwd().resolve()
        with locked(f"commits-{tree.name}", "another command that runs this repository's commits"):
            shutil.rmtree(tree, ignore_errors=True)
            try:
                git("clone", "--quiet", "--shared", "--no-checkout", "--", top, tree)
                if git("rev-parse", "--is-shallow-repository", cwd=top) == "true":  # not shared
                    git("fetch", "--quiet", "--depth=1", "origin", commit, cwd=tree)
                git("checkout", "--quiet", "--detach", commit, cwd=tree)
                _add_submodules(top, tree)
                folder = tree / here.relative_to(top) if here.is_relative_to(top) else tree
                with chdir(folder if folder.is_dir() else tree):
                    yield load_project(tree / self.root.relative_to(top))
            finally:
                shutil.rmtree(tree, ignore_errors=True)

    def require_relative(self, words: Iterable[str]) -> None:
        """A whole path into the work tree would run the same code for every commit."""
        for word in words:
            path = Path(word.rpartition("=")[2].removeprefix("path:").partition(":")[0])
            if path.is_absolute() and path.suffix == ".py" and path.is_relative_to(self.root):
                raise UsageError(
                    f"{word} is the work tree's file. Give its path from here instead."
                )


def _add_submodules(top: Path, tree: Path) -> None:
    """From the work tree's own copies where it has them, which needs no network."""
    if not (tree / ".gitmodules").exists():
        return
    git("remote", "set-url", "origin", _origin(top), cwd=tree)
    git("submodule", "init", cwd=tree)
    listed = git("config", "--file=.gitmodules", "--get-regexp", r"\.path$", cwd=tree)
    for key, _, path in (line.partition(" ") for line in listed.splitlines()):
        if (top / path / ".git").exists():
            git("config", f"{key.removesuffix('.path')}.url", top / path, cwd=tree)
    git(
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "update",
        "--quiet",
        "--recursive",
        cwd=tree,
    )


def _origin(top: Path) -> str:
    return git("config", "--default", str(top), "--get", "remote.origin.url", cwd=top)
