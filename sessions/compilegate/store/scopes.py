"""Scopes as people write them, in baselines and quarantine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import MappingProxyType

from ..gate.scope import ANY, Scope
from ..options.derived import SCOPE_WORDS
from ..options.table import DTYPES, MODES
from ..support.errors import unknown

BACKENDS = ("eager", "aot_eager", "inductor", "aot_inductor", "export")
_SYNONYMS = MappingProxyType(
    {
        **{"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"},
        **{"train": "training", "eval": "inference", "gpu": "cuda", "dynamo_eager": "eager"},
        **{"default": "plain", "none": "plain"},
    }
)


def read_scope(cells: Iterable[str | None], where: str) -> Scope:
    written = [(cell or ANY).strip().lower() for cell in cells]
    device, backend, mode, dtype = map(_meant, written[:4])
    words = {_meant(word.strip()) for word in re.split("[+,]", written[4])}
    for axis, given, known in (
        ("mode", {mode}, MODES),
        ("dtype", {dtype}, DTYPES),
        ("options", words, ("plain", *SCOPE_WORDS)),
    ):
        for word in sorted(given - {ANY, *known}):
            raise unknown(axis, word, known, where)
    options = "+".join(word for word in SCOPE_WORDS if word in words) or "plain"
    # Any other backend or device is a vendor's name, which may well hold a hyphen.
    backend = backend if backend in BACKENDS else written[1]
    return Scope(device, backend, mode, dtype, ANY if ANY in words else options)


def _meant(word: str) -> str:
    word = re.sub(r"[-\s]+", "_", word).removeprefix("torch.")
    return _SYNONYMS.get(word, word)
