"""Which build of torch a pin set takes, as its ``build.txt`` says."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..support.errors import UsageError
from ..support.secrets import without_password

BUILD_FILE = "build.txt"


@dataclass(frozen=True)
class Build:
    """``flavour`` is PyTorch's local version, such as cu128. ``index`` is where to find it."""

    flavour: str = ""
    nightly: bool = False
    index: str = ""

    @property
    def kinds(self) -> set[str]:
        """The words by which a pin can stay out of this build, such as rocm and nightly."""
        return {self.flavour.rstrip("0123456789."), *["nightly"] * self.nightly}

    def text(self) -> str:
        words = "/".join(filter(None, ["nightly" * self.nightly, self.flavour]))
        return "".join(f"{line}\n" for line in (words or "default", self.index) if line)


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
