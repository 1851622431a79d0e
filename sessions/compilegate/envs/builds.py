"""Which build of torch a pin set takes, as its ``build.txt`` says."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..support.errors import UsageError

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
        return f"{self.index or words or 'default'}\n"


def parse_build(text: str, where: str) -> Build:
    """A flavour, ``nightly``, both, or the address of an index whose path ends in them."""
    index = text if re.fullmatch(r"(?:https?|file)://\S+", text) else ""
    words = re.findall(r"[^\s/,]+", (urlsplit(index).path if index else text).lower())
    flavour = " ".join(word for word in words[-1 if index else 0 :] if word != "nightly")
    if cuda := re.fullmatch(r"(?:cuda ?)?(\d+)\.(\d)", flavour):
        flavour = f"cu{cuda[1]}{cuda[2]}"
    known = re.fullmatch(r"cpu|xpu|cu\d+|rocm\d[\d.]*", flavour)
    if not (known or index or flavour == "default" or words == ["nightly"]):
        raise UsageError(
            f"{where}: {text[:40]!r} is no torch build. Write cpu, cu128, nightly/cpu, or the "
            "address of an index."
        )
    return Build(flavour if known else "", "nightly" in words, index)
