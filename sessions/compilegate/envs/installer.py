"""Resolving and installing: with uv, or on request with pip."""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ..support import commands
from ..support.cache import cache_directory, locked
from ..support.console import notice
from ..support.errors import unknown
from ..support.files import digest, write_text
from ..support.secrets import without_url_paths

OLDEST_PYTHON = "3.11"
_LEAKS = ("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")


def isolated_environ() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LEAKS}


def interpreter_key() -> str:
    base = getattr(sys, "_base_executable", sys.executable)
    return digest(os.path.realpath(base), sys.version)


def create_virtualenv(folder: Path, *, with_pip: bool = False) -> Path:
    seeds = ["--no-periodic-update"] if with_pip else ["--no-seed"]
    commands.run([sys.executable, "-m", "virtualenv", "--quiet", *seeds, folder])
    return folder / "bin" / "python"


def local_sources(requirements: Iterable[str]) -> dict[str, Path]:
    """The wheel or folder of each requirement that names one on this machine."""
    named = (Requirement(text) for text in requirements if re.match(r"[^ :]+ ?@ ?file:", text))
    return {each.name: Path(unquote(urlsplit(each.url or "").path)) for each in named}


def _run(command: Sequence[str | Path], env: Mapping[str, str]) -> str:
    try:
        return commands.run(command, env=env)
    except commands.CommandFailed as error:
        raise commands.CommandFailed("the installer", without_url_paths(error.output)) from None


def _reported(entry: Mapping[str, Any]) -> str:
    """One line of a lock, from pip's report. What was named by URL is not on the index."""
    name, origin = canonicalize_name(entry["metadata"]["name"]), entry["download_info"]
    if not entry.get("is_direct"):
        return f"{name}=={entry['metadata']['version']}"
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{name} @ {url}{folder}"


class Installer:
    def __init__(self, torch_build: str = "") -> None:
        self._torch_build = torch_build

    def resolve(
        self, requirements: Sequence[str], preferred: Sequence[str], overrides: Sequence[str] = ()
    ) -> list[str]:
        """Pin everything that the requirements need, keeping preferred versions that still fit.

        An override replaces whatever other packages ask of the same name. pip has no such thing.
        """
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "in.txt"), Path(folder, "out.txt")
            source.write_text("\n".join(requirements))
            if not self._uv:
                return self._resolve_with_pip(source)
            result.write_text("\n".join(preferred))
            options = ["--universal", "--python-version", OLDEST_PYTHON, "--no-sources"]
            if overrides:
                Path(folder, "overrides.txt").write_text("\n".join(overrides))
                options += ["--overrides", str(Path(folder, "overrides.txt"))]
            layout = ["--no-header", "--no-annotate", "--output-file", str(result)]
            self._run_uv("compile", "--python", sys.executable, *options, *layout, source)
            lines = result.read_text().splitlines()
        return [line for line in lines if re.match(r"[\w.-]+(==| @ )", line)]

    def install(
        self,
        python: Path,
        requirements: Sequence[str],
        *,
        deps: bool = False,
        target: Path | None = None,
    ) -> None:
        if not requirements:
            return
        with tempfile.TemporaryDirectory() as folder:
            listing = Path(folder, "requirements.txt")
            listing.write_text("\n".join(requirements))
            arguments = ["--requirement", str(listing), *([] if deps else ["--no-deps"])]
            arguments += ["--target", str(target)] if target else []
            if self._uv:
                # uv keeps what it built from a folder until that folder's pyproject.toml changes.
                arguments += [f"--reinstall-package={name}" for name in local_sources(requirements)]
                self._run_uv("install", "--python", python, "--no-sources", *arguments)
            else:
                self._run_pip("--python", python, "install", "--quiet", *arguments)

    def build_wheel(self, python: Path, source: Path, folder: Path) -> None:
        """Build with what ``python`` has installed, so that extensions link to its torch."""
        options = [
            "--no-build-isolation",
            "--no-deps",
            "--no-cache-dir",
            "--wheel-dir",
            str(folder),
        ]
        self._run_pip("--python", python, "wheel", *options, source)

    def releases(self, package: str) -> list[str]:
        """What the user's index offers for this interpreter."""
        listing = self._run_pip("index", "versions", package)
        found = re.search(r"^Available versions: (.*)$", listing, re.MULTILINE)
        return found[1].split(", ") if found else []

    def _resolve_with_pip(self, source: Path) -> list[str]:
        notice("pip resolves for this platform and interpreter only; uv would cover all")
        options = ["--dry-run", "--ignore-installed", "--quiet", "--report", "-"]
        report = json.loads(self._run_pip("install", *options, "--requirement", source))
        return sorted(
            _reported(each)
            for each in report["install"]
            if not each["download_info"].get("dir_info", {}).get("editable")
        )

    def _run_pip(self, *arguments: str | Path) -> str:
        return _run([self._tools, "-m", "pip", *arguments], isolated_environ())

    def _run_uv(self, *arguments: str | Path) -> None:
        command = [self._uv, "pip", *arguments, "--quiet"]
        env = {**self._pip_settings_for_uv, **isolated_environ()}
        try:
            _run(command, env)
        except commands.CommandFailed as error:
            if not self._torch_build:
                raise
            # The user's index comes first; only if it lacks the build is PyTorch's own asked.
            try:
                _run([*command, "--torch-backend", self._torch_build], env)
            except commands.CommandFailed as second:
                raise commands.CommandFailed("uv", f"{error.output}\n{second.output}") from None

    @cached_property
    def _tools(self) -> Path:
        """An interpreter with pip, which the one that runs nox may lack."""
        folder = cache_directory("tools") / interpreter_key()
        with locked(f"tools-{folder.name}", "another session to set up the installer"):
            if not (folder / "ready").exists():
                shutil.rmtree(folder, ignore_errors=True)
                create_virtualenv(folder, with_pip=True)
                write_text(folder / "ready", "")
        return folder / "bin" / "python"

    @cached_property
    def _uv(self) -> str:
        choice = os.environ.get("COMPILEGATE_INSTALLER") or "uv"
        if choice not in ("uv", "pip"):
            raise unknown("installer", choice, ("uv", "pip"), "COMPILEGATE_INSTALLER")
        return find_uv_bin() if choice == "uv" else ""

    @cached_property
    def _pip_settings_for_uv(self) -> dict[str, str]:
        """uv ignores pip's configuration, which is where most users keep their index."""
        settings = {}
        rows = [line.partition("=") for line in self._run_pip("config", "list").splitlines()]
        for section in ("global", "install", ":env:"):
            for key, _, value in rows:
                if key.startswith(f"{section}."):
                    settings[key.partition(".")[2]] = " ".join(ast.literal_eval(value).split())
        env = {
            "UV_FIND_LINKS": settings.get("find-links", "").replace(" ", ","),
            "UV_INSECURE_HOST": settings.get("trusted-host", ""),
            "SSL_CERT_FILE": settings.get("cert", ""),
        }
        if not any(name in os.environ for name in _UV_INDEX_VARIABLES):
            env["UV_INDEX_URL"] = settings.get("index-url", "")
            env["UV_EXTRA_INDEX_URL"] = settings.get("extra-index-url", "")
            # pip takes the best version from all its indexes, and its users rely on that.
            env["UV_INDEX_STRATEGY"] = "unsafe-best-match" if env["UV_EXTRA_INDEX_URL"] else ""
        if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            env["UV_OFFLINE"] = "1"
        return {name: value for name, value in env.items() if value}
