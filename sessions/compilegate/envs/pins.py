"""Pin files, and the set that results from laying folders of them over one another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ..support.errors import UsageError, unknown
from ..support.files import read_text, shown, write_text
from ..support.secrets import without_password
from ..support.tables import Positive, Table, described, read_row, read_toml

BUILD_FILE = "build.txt"
_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
_RELEASE = re.compile(r"(?:(?P<name>[A-Za-z0-9][\w.-]*)==)?(?P<version>[vV]?\d[\w.+!]*)", re.ASCII)
_GIT_URL = re.compile(
    r"(?:(?P<name>[A-Za-z0-9][\w.-]*)@)?git\+(?P<url>(?:https?|ssh|file)://[\w/\[][^\s\"'#]*)"
    r"@(?P<commit>[0-9a-fA-F]{40})(?:#subdirectory=(?P<subdirectory>\w[\w/-]*))?",
    re.ASCII,
)
_WHEEL = re.compile(r"^\s*(?:[\w.-]+\s*@\s*)?([^#\n]+\.whl)\s*(?:#.*)?$", re.MULTILINE)
_WITH_COMPANIONS = "-requirements"


@dataclass(frozen=True)
class _PinsFile:
    version: Positive = 1
    pins: Table = field(default_factory=dict)


@dataclass(frozen=True)
class Edit:
    file: str = described(MISSING, "The file, from the repository's root.")
    old: str = described(MISSING, "The text to replace. A commit that lacks it is left alone.")
    new: str = described(MISSING, "What takes its place.")


@dataclass(frozen=True)
class Recipe:
    """How to build a commit, where its own build files do not say enough."""

    requirements: tuple[str, ...] = described((), "Packages to add to the build's environment.")
    env: Table = described({}, "Variables for the build. Your own environment wins over them.")
    folders: tuple[str, ...] = described((), "Where to look for `setup.py`, in this order.")
    edits: tuple[Edit, ...] = described((), "Changes to the source, made before the build.")
    needs_torch: bool = described(True, "Whether the pinned torch is installed for the build.")


@dataclass(frozen=True)
class PinRow:
    package: str = described("", "The name on the package index. By default, the pin's name.")
    module: str = described("", "The name to import. By default, the package's name.")
    repository: str = described("", "The git repository that holds its commits.")
    subdirectory: str = described("", "The folder of the repository that holds the package.")
    checkout: bool = described(False, "It is checked out and never installed, as TorchBench is.")
    follows_torch: bool = described(False, "It is built for one torch, and moves with it.")
    every_suite: bool = described(False, "Every suite gets it, whether or not it names it.")
    marker: str = described("", "An environment marker that limits where it is installed.")
    not_with: tuple[str, ...] = described(
        (), "The builds of torch that bring their own: `xpu`, `rocm`, `cpu`, `cu` or `nightly`."
    )
    torch_pins_it_in: str = described("", "The file in torch's repository that holds its commit.")
    build: Recipe | None = described(None, "How to build it from a commit.")


@dataclass(frozen=True, kw_only=True)
class Pin(PinRow):
    """A row of the pin table, together with what its file says."""

    name: str
    version: str = ""
    commit: str = ""
    url: str = ""
    wheel: Path | None = None
    companions: tuple[str, ...] | None = None  # the other lines of a pip requirements file

    @property
    def file(self) -> str:
        return f"{self.name}{'' if self.companions is None else _WITH_COMPANIONS}.txt"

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
        url = "" if version else self.url
        return replace(self, version=version, commit=commit, url=url, wheel=None)

    def text(self) -> str:
        """The contents of a file that gives this pin."""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        commit = f"git+{self.url}@{self.commit}{folder}" if self.url else self.commit
        release = f"{self.package}=={self.version}" if self.version else ""
        lines = (commit, self.wheel or release, *(self.companions or ()))
        return "".join(f"{line}\n" for line in lines if line)


@dataclass(frozen=True)
class Build:
    """``flavour`` is PyTorch's local version, such as cu128. ``index`` is where to find it."""

    flavour: str = ""
    nightly: bool = False
    index: str = ""

    @property
    def kinds(self) -> set[str]:
        """The words by which a pin can stay out of this build, such as rocm and nightly."""
        kind = self.flavour.rstrip("0123456789.")
        return {kind, "nightly"} if self.nightly else {kind}

    def text(self) -> str:
        words = f"nightly/{self.flavour}".rstrip("/") if self.nightly else self.flavour
        return "".join(f"{line}\n" for line in (words or "default", self.index) if line)


DEFAULT_BUILD = Build()


@dataclass(frozen=True)
class PinSet:
    pins: Mapping[str, Pin]
    layers: tuple[Path, ...]
    build: Build = DEFAULT_BUILD

    def __getitem__(self, name: str) -> Pin:
        return self.pins[name]

    def packages(self) -> list[Pin]:
        pins, kinds = self.pins.values(), self.build.kinds
        return [pin for pin in pins if not pin.checkout and kinds.isdisjoint(pin.not_with)]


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
    row = replace(row, package=canonicalize_name(package), module=module, marker=marker)
    return Pin(name=name, **vars(row))


def load_pins(
    rows: Mapping[str, object],
    layers: Sequence[Path],
    names: Iterable[str],
    *,
    required: bool = True,
) -> PinSet:
    """Read the named pins, each from the last layer that has its file."""
    table = pin_table(rows, layers)
    files = {name: path for layer in layers for name, path in _files(layer, table).items()}
    pins = {}
    for name in (*names, *(name for name, pin in table.items() if pin.every_suite)):
        if name not in table:
            raise unknown("pin", name, table)
        if name not in files and not required:
            continue
        if name not in files:
            raise UsageError(f"pin {name} has no file. Write {shown(layers[-1] / name)}.txt.")
        pins[name] = _read_pin(table[name], files[name])
    build = DEFAULT_BUILD
    if path := files.get(Path(BUILD_FILE).stem):
        build = parse_build(" ".join(_words(read_text(path, 64_000))), shown(path))
    return PinSet(MappingProxyType(pins), tuple(layers), build)


def _files(layer: Path, table: Mapping[str, Pin]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(layer.glob("[!.]*.[tT][xX][tT]")):
        stem = path.stem.lower()
        name = stem if stem in table else stem.removesuffix(_WITH_COMPANIONS)
        if name not in (*table, Path(BUILD_FILE).stem):
            raise unknown("pin", path.stem, table, shown(path))
        if files.setdefault(name, path) != path:
            raise UsageError(f"{shown(files[name])} and {path.name} both pin {name}. Keep one.")
    return files


def _read_pin(blank: Pin, path: Path) -> Pin:
    text, where = read_text(path, 64_000), shown(path)
    if path.stem.lower() != blank.name:
        text, companions = _apart_from_companions(text, blank.package)
        blank = replace(blank, companions=companions)
    if found := _WHEEL.search(text):
        wheel = _wheel_named(found[1], path.parent)
        text = text.replace(found[0], _release_in(wheel, where))
        return replace(parse_pin(blank, text, where), wheel=wheel)
    return parse_pin(blank, text, where)


def _wheel_named(text: str, folder: Path) -> Path:
    named = text.strip()
    named = unquote(urlsplit(named).path) if named.startswith("file:") else named
    return (folder / Path(named).expanduser()).resolve()


def anchor_wheels(copy: Path, origin: Path) -> None:
    """Give whole paths to the wheels in a copy of a folder of pins."""
    for path in copy.glob("*.[tT][xX][tT]"):
        if found := _WHEEL.search(text := read_text(path, 64_000)):
            write_text(path, text.replace(found[1], str(_wheel_named(found[1], origin))))


def _apart_from_companions(text: str, package: str) -> tuple[str, tuple[str, ...]]:
    """The lines that give the pin, and those that require other packages."""
    own, companions = [], []
    for line in text.split("\n"):
        bare = re.sub(r"(^|\s)#.*", "", line).strip()
        try:
            requirement = None if _COMMIT.fullmatch(bare) else Requirement(bare)
        except InvalidRequirement:
            requirement = None
        if requirement and canonicalize_name(requirement.name) != package:
            companions.append(str(requirement))
        else:
            own.append(line)
    return "\n".join(own), tuple(companions)


def _release_in(wheel: Path, where: str) -> str:
    try:
        name, version, *_ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        raise UsageError(f"{where}: {wheel.name} is no wheel's name. Do not rename it.") from None
    if not wheel.is_file():
        raise UsageError(f"{where}: {wheel} does not exist. Give its path from the pin's folder.")
    return f"{name}=={version}"


def _words(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in text.split("\n"))
    joined = re.sub(r"[^\S\n]*(==|@)[^\S\n]*", r"\1", "\n".join(lines))
    return re.sub("[\u200b\ufeff]", "", joined).split()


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


def parse_build(text: str, where: str) -> Build:
    """A flavour, ``nightly`` and an index's address, whose path may give the other two."""
    found = re.search(r"(?:https?|file)://\S+", text)
    index, text = (found[0], text.replace(found[0], "")) if found else ("", text)
    if without_password(index) != index:
        raise UsageError(
            f"{where}: the index's address holds a password or a query, and would be committed "
            "with it. Put your credentials in ~/.netrc."
        )
    words = re.findall(r"[^\s/,]+", text.lower())
    from_path = not words and bool(index)
    words = urlsplit(index).path.lower().strip("/").split("/") if from_path else words
    flavour = " ".join(word for word in words[-1 if from_path else 0 :] if word != "nightly")
    if cuda := re.fullmatch(r"(?:cuda ?)?(\d+)\.(\d)", flavour):
        flavour = f"cu{cuda[1]}{cuda[2]}"
    known = re.fullmatch(r"cpu|xpu|cu\d+|rocm\d[\d.]*", flavour)
    if not (known or from_path or flavour == "default" or words == ["nightly"]):
        raise UsageError(
            f"{where}: {text[:40]!r} is no torch build. Write cpu, cu128, nightly/cpu, or the "
            "address of an index."
        )
    return Build(flavour if known else "", "nightly" in words, index)


def same_release(pinned: str, installed: str) -> bool:
    """``2.14.1`` covers ``2.14.1+cu130``, but ``2.14.1+cpu`` covers only itself."""
    try:
        wanted, found = Version(pinned), Version(installed)
    except InvalidVersion:
        return False
    return wanted == (found if wanted.local else Version(found.public))
