"""Which variables are secret, and taking secrets out of text. docs/reference.md has the rule."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from urllib.parse import urlsplit

_WORDS = frozenset(["KEY", "PAT", "PASS", "AUTH", "DSN"])
_ENDINGS = (
    *("TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "PWD", "APIKEY"),
    *("CREDENTIAL", "CREDENTIALS", "WEBHOOK"),
)
_INDEXES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_FIND_LINKS"),
    *("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"),
)
_SHORTEST = 8  # a shorter value would match ordinary words and numbers
_SHORTEST_PART = 16
HIDDEN = "***"
_SHAPES = re.compile(
    r"(?<=://)(?!git@)[^/\s@]+(?=@)"
    r"|\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})"
)
_QUERY = re.compile(r"(https?://[^\s?\"'`]+\?)[^\s\"'`)\\]+")
_PATH = re.compile(r"(https?://[^\s/\"'`]+/)[^\s\"'`)]+")


def is_secret(name: str, value: str) -> bool:
    if name in _INDEXES:
        return bool(re.search("https?://", value))
    return name not in ("PWD", "OLDPWD") and any(
        word in _WORDS or word.endswith(_ENDINGS) for word in name.upper().split("_")
    )


def redact(text: str, variables: Mapping[str, str] = os.environ) -> str:
    """For logs and messages only. A name, path or setting that the gate reads stays as it is."""
    return redactor(variables, ())(text)


def redactor(variables: Mapping[str, str], private: Collection[str]) -> Callable[[str], str]:
    """The ``private`` variables count as secret whatever their names."""
    secrets = [
        part
        for name, value in variables.items()
        if name in private or is_secret(name, value)
        for part in (_url_parts(value) if name in _INDEXES else _forms(value))
        if len(part) >= _SHORTEST
    ]

    def redacted(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
            while (start := secret[:_SHORTEST_PART]) in text:  # its printer may have cut it short
                parts = (secret[:size] for size in range(len(secret), len(start) - 1, -1))
                text = text.replace(next(part for part in parts if part in text), HIDDEN)
        return hide_passwords(text)

    return redacted


def redact_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """A config's own ``env``, as it may be shown."""
    return {
        name: "***" if is_secret(name, value) and len(value) >= _SHORTEST else hide_passwords(value)
        for name, value in variables.items()
    }


def hide_passwords(text: str) -> str:
    """Only what has the shape of a secret, so that the result is the same in any environment."""
    return _QUERY.sub(r"\1***", _SHAPES.sub("***", text))


def without_password(line: str) -> str:
    """A variable such as ``${TOKEN}``, which the installer fills in, may stay."""
    line = re.sub(r"(https?://)(?![^/\s@]*\$\{)[^/\s]+@", r"\1", line)
    return re.sub(r"(https?://[^\s?]+)\?(?![^\s#]*\$\{)[^\s#]*", r"\1", line)


def without_url_paths(text: str) -> str:
    """For an installer's output: any part of an index's address may be its token."""
    return _PATH.sub(r"\1***", text)


def _forms(value: str) -> list[str]:
    """Whole, line by line, and as JSON spells it."""
    return [value, *value.split("\n"), json.dumps(value)[1:-1]]


def _url_parts(urls: str) -> list[str]:
    addresses = [urlsplit(url) for url in re.findall(r"https?://[^\s,\[\]]+", urls)]
    return [
        part
        for url in addresses
        for part in (url.password or "", *url.path.split("/"), *re.split("[&=]", url.query))
    ]
