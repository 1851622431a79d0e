"""Pin files, and the set that results from laying folders of them over one another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..support.errors import UsageError, unknown
from ..support.files import read_text, shown
from ..support.tables import Positive, Table, read_row, read_toml

_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
_RELEASE = re.compile(r"(?:(?P<name>[A-Za-z0-9][\w.-]*)==)?(?P<version>[vV]?\d[\w.+!]*)", re.ASCII)
_GIT_URL = re.compile(
    r"(?:(?P<name>[A-Za-z0-9][\w.-]*)@)?git\+(?P<url>(?:https?|ssh|file)://[\w/\[][^\s\"'#]*)"
    r"@(?P<commit>[0-9a-fA-F]{40})(?:#subdirectory=(?P<subdirectory>\w[\w/-]*))?",
    re.ASCII,
)
BUILD_FILE = "build.txt"


@dataclass(frozen=True)
class _PinsFile:
    version: Positive = 1
    pins: Table = field(default_factory=dict)


@dataclass(frozen=True)
class PinRow:
    """The keys of a row of the pin table. docs/pins.md describes them."""

    package: str = ""
    module: str = ""
    repository: str = ""
    subdirectory: str = ""
    checkout: bool = False
    follows_torch: bool = False
    every_suite: bool = False
    marker: str = ""


@dataclass(frozen=True)
class Pin:
    """A row of the pin table, together with what its file says."""

    name: str
    package: str = ""
    module: str = ""
    repository: str = ""
    subdirectory: str = ""
    checkout: bool = False
    follows_torch: bool = False
    every_suite: bool = False
    marker: str = ""
    version: str = ""
    commit: str = ""
    url: str = ""

    @property
    def from_source(self) -> bool:
        return not self.version and not self.checkout

    @property
    def remote(self) -> str:
        return self.url or self.repository

    @property
    def label(self) -> str:
        return self.version or self.commit[:12]

    def at(self, *, version: str = "", commit: str = "") -> Pin:
        return replace(self, version=version, commit=commit, url=self.url if not version else "")

    def text(self) -> str:
        """The contents of a file that gives this pin."""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        commit = f"git+{self.url}@{self.commit}{folder}" if self.url else self.commit
        release = f"{self.package}=={self.version}" if self.version else ""
        return "".join(f"{line}\n" for line in (commit, release) if line)


@dataclass(frozen=True)
class PinSet:
    pins: Mapping[str, Pin]
    layers: tuple[Path, ...]
    build: str = ""

    def __getitem__(self, name: str) -> Pin:
        return self.pins[name]

    def packages(self) -> list[Pin]:
        return [pin for pin in self.pins.values() if not pin.checkout]


def pin_table(rows: Mapping[str, object], layers: Sequence[Path]) -> dict[str, Pin]:
    """The pins that exist, as yet without values. Any layer's ``pins.toml`` may add some."""
    rows = dict(rows)
    for path in (layer / "pins.toml" for layer in layers[1:]):
        if path.exists():
            rows.update(read_row(_PinsFile, read_toml(path), shown(path)).pins)
    return {name: _pin(name, read_row(PinRow, row, f"pin {name}")) for name, row in rows.items()}


def _pin(name: str, row: PinRow) -> Pin:
    package = row.package or name
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package) or row.repository.startswith("-"):
        raise UsageError(f"pin {name}: `package` must be a name and `repository` a URL.")
    try:
        marker = str(row.marker and Marker(row.marker)).replace('"', "'")
    except InvalidMarker:
        raise UsageError(f"pin {name}: `marker` must be like sys_platform == 'linux'.") from None
    module = row.module or package.replace("-", "_")
    return Pin(
        name, **vars(replace(row, package=canonicalize_name(package), module=module, marker=marker))
    )


def load_pins(
    rows: Mapping[str, object],
    layers: Sequence[Path],
    names: Iterable[str],
    *,
    required: bool = True,
) -> PinSet:
    """Read the named pins, each from the last layer that has its file."""
    table = pin_table(rows, layers)
    files: dict[str, Path] = {}
    for path in (path for layer in layers for path in sorted(layer.glob("*.[tT][xX][tT]"))):
        stem = path.stem.lower()
        if stem not in (*table, Path(BUILD_FILE).stem) and not stem.startswith("."):
            raise unknown("pin", path.stem, table, shown(path))
        files[stem] = path
    pins = {}
    for name in (*names, *(name for name, pin in table.items() if pin.every_suite)):
        if name not in table:
            raise unknown("pin", name, table)
        if name not in files and not required:
            continue
        if name not in files:
            raise UsageError(f"pin {name} has no file. Write {shown(layers[-1] / name)}.txt.")
        pins[name] = parse_pin(table[name], read_text(files[name], 64_000), shown(files[name]))
    build = files.get(Path(BUILD_FILE).stem)
    return PinSet(MappingProxyType(pins), tuple(layers), _parse_build(build) if build else "")


def _words(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in text.split("\n"))
    joined = re.sub(r"[^\S\n]*(==|@)[^\S\n]*", r"\1", "\n".join(lines))
    return re.sub("[\u200b\ufeff]", "", joined).split()


def _parse_build(path: Path) -> str:
    build = " ".join(_words(read_text(path, 64_000))).lower()
    if cuda := re.fullmatch(r"(?:cuda ?)?(\d+)\.(\d)", build):
        build = f"cu{cuda[1]}{cuda[2]}"
    if not re.fullmatch(r"default|cpu|xpu|cu\d+|rocm\d[\d.]*", build):
        raise UsageError(f"{shown(path)}: {build[:40]!r} is no torch build. Write cpu, or cu128.")
    return "" if build == "default" else build


def parse_pin(blank: Pin, text: str, where: str) -> Pin:
    """Only whole words of a known form are taken, so none can become an option."""
    forms = "a 40-digit commit or git+<URL>@<commit>"
    if not blank.checkout:
        forms = f"{blank.package}==<version>, {forms}, or a commit and its release on two lines"
    found: dict[str, str] = {}
    for word in _words(text):
        parts = _parse_word(word)
        if parts is None:
            raise UsageError(f"{where}: cannot read {word[:80]!r}. Write {forms}.")
        named = parts.pop("name", "")
        if named and canonicalize_name(named) != blank.package:
            raise UsageError(f"{where} names {named}, but pins {blank.package}. Write {forms}.")
        if repeated := found.keys() & parts.keys():
            raise UsageError(f"{where} holds more than one {min(repeated)}. Keep one.")
        found.update(parts)
    if not found:
        raise UsageError(f"{where} is empty. Write {forms}.")
    if blank.checkout and "version" in found:
        raise UsageError(f"{where}: {blank.name} is a checkout, not a package. Write {forms}.")
    if not (found.keys() & {"version", "url"} or blank.repository):
        raise UsageError(
            f"{where}: the pin table has no repository for it. Write git+<URL>@<commit>."
        )
    return replace(
        blank,
        version=found.get("version", ""),
        commit=found.get("commit", ""),
        url=found.get("url", ""),
        subdirectory=found.get("subdirectory", blank.subdirectory),
    )


def _parse_word(word: str) -> dict[str, str] | None:
    if _COMMIT.fullmatch(word):
        return {"commit": word.lower()}
    if url := _GIT_URL.fullmatch(word):
        parts = {key: value for key, value in url.groupdict().items() if value}
        return {**parts, "commit": url["commit"].lower()}
    release = _RELEASE.fullmatch(word)
    if release and (release["name"] or "." in word):  # digits alone are a shortened commit
        try:
            return {"name": release["name"] or "", "version": str(Version(release["version"]))}
        except InvalidVersion:
            pass
    return None


def same_release(pinned: str, installed: str) -> bool:
    """``2.14.1`` covers ``2.14.1+cu130``, but ``2.14.1+cpu`` covers only itself."""
    try:
        wanted, found = Version(pinned), Version(installed)
    except InvalidVersion:
        return False
    return wanted == (found if wanted.local else Version(found.public))
