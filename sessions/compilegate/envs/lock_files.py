"""A lock file: every package of an env at an exact version, under the inputs that led to them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..support.errors import UsageError, require_version
from ..support.files import MEGABYTE, file_stamp, folder_digest, read_text, shown
from .installer import Hashed, join_hashes, local_sources, split_hashes

FORMAT = 2  # format 1 has no hashes


@dataclass(frozen=True)
class Lock:
    inputs: tuple[str, ...]
    packages: Hashed

    def text(self) -> str:
        head = f"# compilegate lock, format {FORMAT}. Refresh it with `compilegate lock`."
        lines = (join_hashes(*package) for package in self.packages.items())
        return "\n".join([head, *(f"# input: {text}" for text in self.inputs), *lines, ""])

    def fingerprint(self) -> list[object]:
        """The packages, and the state of local wheels and folders: an edit changes no name."""
        states = [
            folder_digest(path) if path.is_dir() else file_stamp(path)
            for path in local_sources(self.packages).values()
            if path.exists()
        ]
        return [*self.packages.items(), *states]

    def versions(self) -> dict[str, str]:
        """The packages that this platform and interpreter get."""
        return {
            canonicalize_name(line.name): str(line.specifier).lstrip("=")
            for line in map(Requirement, self.packages)
            if line.marker is None or line.marker.evaluate()
        }

    def unhashed(self) -> list[str]:
        """Those of an index that nothing would stop from being swapped."""
        return [line for line, hashes in self.packages.items() if not hashes and " @ " not in line]

    def with_passwords(self, declared: Iterable[str]) -> Hashed:
        """The packages to install: each address gets back what its declaration holds."""
        known = {package_name(text): url for text in declared if (url := Requirement(text).url)}
        restored = {}
        for line, hashes in self.packages.items():
            if (url := Requirement(line).url) and package_name(line) in known:
                secret = urlsplit(known[package_name(line)])
                if secret.hostname and secret.hostname == urlsplit(url).hostname:
                    whole = urlsplit(url)._replace(netloc=secret.netloc, query=secret.query)
                    line = line.replace(url, whole.geturl())
            restored[line] = hashes
        return restored


def package_name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def checked_requirement(text: str, where: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f"{where}: {text[:80]!r} is no requirement. Write name==version."
        ) from None


def read_lock(path: Path) -> Lock:
    text = read_text(path, 8 * MEGABYTE)
    head = re.match(r"\s*# compilegate lock, format (\d+)", text)
    if head and int(head[1]) > FORMAT:
        require_version(int(head[1]), FORMAT, shown(path))
    packages, where = split_hashes(text), f"{shown(path)} (remove it to have it made again)"
    for line, hashes in packages.items():
        checked_requirement(line, where)
        for digest in hashes:
            if not re.fullmatch(r"\w+:[0-9a-f]{32,}", digest):
                raise UsageError(f"{where}: {digest[:80]!r} is no hash of {package_name(line)}.")
    inputs = re.findall(r"^\s*# input: (.*?)\s*$", text, re.MULTILINE)
    return Lock(tuple(inputs), packages)
