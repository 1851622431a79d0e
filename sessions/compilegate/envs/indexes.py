"""One configuration of package indexes for uv and pip, each of which ignores the other's."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..support.tables import read_toml


@dataclass(frozen=True)
class Indexes:
    default: str = ""
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


def pip_settings(listing: str) -> dict[str, str]:
    """What ``pip config list`` printed, as it applies to ``pip install``."""
    rows = [line.partition("=") for line in listing.splitlines()]
    return {
        key.partition(".")[2]: " ".join(ast.literal_eval(value).split())
        for section in ("global", "install", ":env:")
        for key, _, value in rows
        if key.partition(".")[0] == section
    }


def variables_for_uv(pip: Mapping[str, str]) -> dict[str, str]:
    """pip's settings, where uv has none. A variable would win over uv's own files."""
    own = _uvs_indexes()
    variables = {
        "UV_FIND_LINKS": "" if own.links else pip.get("find-links", "").replace(" ", ","),
        "UV_INSECURE_HOST": pip.get("trusted-host", ""),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    if not (own.default or own.extra):
        variables["UV_INDEX_URL"] = pip.get("index-url", "")
        variables["UV_EXTRA_INDEX_URL"] = extra = pip.get("extra-index-url", "")
        # pip takes the best version from all its indexes, and its users rely on that.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match" if extra else ""
        no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
        variables["UV_OFFLINE"] = "1" if no_index else ""
    return {name: value for name, value in variables.items() if value}


def environ_for_pip(pip: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """With uv's indexes in place of pip's, so that pip lists what uv would install."""
    own, settings = _uvs_indexes(), dict(pip)
    if own == Indexes():
        return dict(environ)
    if own.default or own.extra:
        settings.pop("no-index", None)
        settings.update({"index-url": own.default, "extra-index-url": " ".join(own.extra)})
    if own.links:
        settings["find-links"] = " ".join(own.links)
    return {
        **{name: value for name, value in environ.items() if not name.startswith("PIP_")},
        **{
            f"PIP_{key.upper().replace('-', '_')}": value
            for key, value in settings.items()
            if value
        },
        "PIP_CONFIG_FILE": os.devnull,
    }


def _uvs_indexes() -> Indexes:
    """Its variables come first, then the nearest project's file, the user's and the system's."""
    env = os.environ
    defaults = [env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    extra = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split()
    links = env.get("UV_FIND_LINKS", "").replace(",", " ").split()
    for folder, table in _uvs_tables():
        for part in (table.get("pip", {}), table):
            defaults.append(part.get("index-url", ""))
            extra += part.get("extra-index-url", [])
            links += [_located(link, folder) for link in part.get("find-links", [])]
            for index in (row for row in part.get("index", []) if not row.get("explicit")):
                kind = defaults if index.get("default") else extra
                kind = links if index.get("format") == "flat" else kind
                kind.append(_located(index.get("url", ""), folder))
    default = next(filter(None, defaults), "")
    return Indexes(_unnamed(default), tuple(map(_unnamed, extra)), tuple(links))


def _uvs_tables() -> Iterator[tuple[Path, Mapping[str, Any]]]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield Path(named).absolute().parent, read_toml(Path(named))
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, shared = folder / "uv.toml", folder / "pyproject.toml"
        tools = read_toml(shared).get("tool", {}) if shared.is_file() else {}
        if own.is_file() or "uv" in tools:
            yield folder, read_toml(own) if own.is_file() else tools["uv"]
            break
    user = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    for homes in ([user], system):
        paths = (Path(home, "uv", "uv.toml").expanduser() for home in homes)
        if path := next((file for file in paths if file.is_file()), None):
            yield path.parent, read_toml(path)


def _located(address: str, folder: Path) -> str:
    return address if "://" in address else (folder / address).as_uri()


def _unnamed(address: str) -> str:
    """uv lets a variable give an index as ``name=address``."""
    name, equals, rest = address.partition("=")
    return rest if equals and ":" not in name else address
