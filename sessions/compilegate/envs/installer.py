"""Resolving and installing: with uv, or on request with pip."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller
from uv import find_uv_bin

from ..support import commands
from ..support.cache import cache_directory, locked
from ..support.console import notice
from ..support.errors import NetworkError, unknown
from ..support.files import digest, write_text
from ..support.secrets import is_secret, redact, without_url_paths
from ..support.tables import read_toml
from . import indexes
from .pins import DEFAULT_BUILD, Build

OLDEST_PYTHON = "3.11"
_LEAKS = ("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")
# Each requirement, with the hashes that its files may have. One with none is not checked.
Hashed = Mapping[str, Sequence[str]]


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
    return {source.name: Path(unquote(urlsplit(source.url or "").path)) for source in named}


def _run(command: Sequence[str | Path], env: Mapping[str, str]) -> str:
    try:
        return commands.run(command, env=env)
    except commands.CommandFailed as error:
        output = without_url_paths(error.output)
        if re.search(r"Failed to fetch: `http|Retrying \(Retry", output):  # from uv, and from pip
            raise NetworkError(f"your package index does not answer. Check it.\n{output}") from None
        raise commands.CommandFailed("the installer", output) from None


def split_hashes(text: str) -> dict[str, tuple[str, ...]]:
    """The lines of a requirements file other than comments, each apart from its hashes."""
    lines = (line.strip() for line in re.sub(r"\\[^\S\n]*\n", " ", text).split("\n"))
    parts = (re.split(r"\s+--hash[= ]\s*", line) for line in lines if line[:1] not in ("", "#"))
    return {requirement: tuple(hashes) for requirement, *hashes in parts}


def join_hashes(requirement: str, hashes: Iterable[str]) -> str:
    return " \\\n    --hash=".join([requirement, *hashes])


def _reported(entry: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """One line of a lock, from pip's report. What was named by URL is not on the index."""
    name, origin = canonicalize_name(entry["metadata"]["name"]), entry["download_info"]
    hashes = tuple(map(":".join, origin.get("archive_info", {}).get("hashes", {}).items()))
    if not entry.get("is_direct"):
        return f"{name}=={entry['metadata']['version']}", hashes
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{name} @ {url}{folder}", hashes


def build_requirements(source: Path) -> list[str]:
    return _but_torch(_build_system(source).get("requires", ["setuptools", "wheel"]))


def _build_system(source: Path) -> Any:
    pyproject = source / "pyproject.toml"
    return read_toml(pyproject).get("build-system", {}) if pyproject.exists() else {}


def _but_torch(needs: Iterable[str]) -> list[str]:
    return [need for need in needs if canonicalize_name(Requirement(need).name) != "torch"]


class Installer:
    def __init__(self, build: Build = DEFAULT_BUILD) -> None:
        self._build = build

    def resolve(
        self,
        requirements: Sequence[str],
        preferred: Sequence[str],
        overrides: Sequence[str] = (),
        *,
        hashes: bool = False,
    ) -> Hashed:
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
            if hashes:
                options.append("--generate-hashes")
            if overrides:
                Path(folder, "overrides.txt").write_text("\n".join(overrides))
                options += ["--overrides", str(Path(folder, "overrides.txt"))]
            layout = ["--no-header", "--no-annotate", "--output-file", str(result)]
            self._run_uv("compile", "--python", sys.executable, *options, *layout, source)
            lines = split_hashes(result.read_text())
        return {line: lines[line] for line in lines if re.match(r"[\w.-]+(==| @ )", line)}

    def install(
        self,
        python: Path,
        requirements: Iterable[str] | Hashed,
        *,
        deps: bool = False,
        target: Path | None = None,
    ) -> None:
        hashes = requirements if isinstance(requirements, Mapping) else {}
        arguments = [] if deps else ["--no-deps"]
        arguments += ["--target", str(target)] if target else []
        for checked in (True, False):  # pip wants hashes for all of a file's lines, or for none
            lines = [line for line in requirements if bool(hashes.get(line)) is checked]
            if lines:
                listing = "\n".join(join_hashes(line, hashes.get(line, ())) for line in lines)
                self._install(
                    python, listing, [*arguments, "--require-hashes"] if checked else arguments
                )

    def _install(self, python: Path, listing: str, arguments: Sequence[str | Path]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "requirements.txt")).write_text(listing)
            if not self._uv:
                self._run_pip("--python", python, "install", "--quiet", "-r", file, *arguments)
                return
            # uv keeps what it built from a folder until that folder's pyproject.toml changes.
            fresh = [f"--reinstall-package={name}" for name in local_sources(split_hashes(listing))]
            self._run_uv(
                "install", "--python", python, "--no-sources", "-r", file, *arguments, *fresh
            )

    def build_wheel(
        self, python: Path, source: Path, folder: Path, variables: Mapping[str, str], log: Path
    ) -> None:
        """Build with what ``python`` has installed, and what the project's backend asks for."""
        path = os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])
        inherited = isolated_environ().items()
        harmless = {name: value for name, value in inherited if not is_secret(name, value)}
        env = {**variables, **harmless, "PATH": path}

        def run(cmd: Any, cwd: Any = None, extra_environ: Any = None) -> None:
            code = commands.logged(cmd, log, cwd=cwd, env={**env, **(extra_environ or {})})
            write_text(log, output := redact(log.read_text(errors="replace")))
            if code:
                errors = re.findall(r"^.*(?:\berror\b|Error)[: ].*$", output, re.MULTILINE)
                shown = [line.strip()[:300] for line in errors[:10] or output.splitlines()[-10:]]
                raise commands.CommandFailed("the build", "\n".join([*shown, f"The log is {log}"]))

        log.unlink(missing_ok=True)
        system = _build_system(source)
        name = system.get("build-backend", "setuptools.build_meta:__legacy__")
        backend = BuildBackendHookCaller(
            str(source), name, system.get("backend-path"), run, str(python)
        )
        with suppress(BackendUnavailable):  # pip will say so
            # This is how scikit-build-core, and so torch, asks for CMake and ninja.
            self.install(python, _but_torch(backend.get_requires_for_build_wheel()), deps=True)
        options = ["--verbose", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
        pip = [self._tools, "-m", "pip", "--python", python]
        run([*pip, "wheel", *options, "--wheel-dir", folder, source])

    def releases(self, package: str, *, previews: bool = False) -> list[str]:
        """What the indexes that we install from offer for this interpreter."""
        listing = self._run_pip("index", "versions", package, *(["--pre"] if previews else []))
        found = re.search(r"^Available versions: (.*)$", listing, re.MULTILINE)
        return found[1].split(", ") if found else []

    def _resolve_with_pip(self, source: Path) -> Hashed:
        notice("pip resolves for this platform and interpreter only; uv would cover all")
        options = ["--dry-run", "--ignore-installed", "--quiet", "--report", "-"]
        report = json.loads(self._run_pip("install", *options, "--requirement", source))
        return dict(
            sorted(
                _reported(entry)
                for entry in report["install"]
                if not entry["download_info"].get("dir_info", {}).get("editable")
            )
        )

    def _run_pip(self, *arguments: str | Path) -> str:
        env = indexes.environ_for_pip(self._pip_settings, isolated_environ())
        own = ["--extra-index-url", self._build.index] if self._build.index else []
        return _run([self._tools, "-m", "pip", *arguments, *own], env)

    def _run_uv(self, *arguments: str | Path) -> None:
        command, build = [self._uv, "pip", *arguments, "--quiet"], self._build
        if build.index:
            command += ["--index", build.index, "--index-strategy", "unsafe-best-match"]
        env = {**indexes.variables_for_uv(self._pip_settings), **isolated_environ()}
        try:
            _run(command, env)
        except commands.CommandFailed as error:
            if not build.flavour or build.index or build.nightly:
                raise
            # The user's index comes first; only if it lacks the build is PyTorch's own asked.
            try:
                _run([*command, "--torch-backend", build.flavour], env)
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
    def _pip_settings(self) -> dict[str, str]:
        command = [str(self._tools), "-m", "pip", "config", "list"]
        return indexes.pip_settings(_run(command, isolated_environ()))
