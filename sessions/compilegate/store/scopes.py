"""Reading a scope as people write one, in a baseline or in quarantine."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from types import MappingProxyType

from compilegate_runner.protocol import EXPORTERS

from ..gate.scope import ANY, Scope
from ..options.derived import SCOPE_WORDS
from ..options.table import BACKENDS, DTYPES, MODES
from ..support.errors import UsageError, unknown

_SYNONYMS = MappingProxyType(
    {
        **{"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"},
        **{"train": "training", "eval": "inference", "gpu": "cuda", "dynamo_eager": "eager"},
        **{"default": "plain", "none": "plain"},
    }
)
_NO_NAME = re.compile(r"all|any|every|each|both|plain|[\W_]*|.*[*?|+,;/].*")


def read_scope(cells: Iterable[str | None], where: str) -> Scope:
    try:
        return _scope(*((cell or ANY).strip().lower() for cell in cells))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


@functools.cache
def _scope(device: str, backend_as_written: str, mode: str, dtype: str, options: str) -> Scope:
    device, backend, mode, dtype = map(_meant, (device, backend_as_written, mode, dtype))
    parts = (word.strip().partition("=") for word in re.split("[+,]", options))
    words = {_meant(name) + equals: value.strip() for name, equals, value in parts}
    for axis, given, known in (
        ("mode", {mode}, MODES),
        ("dtype", {dtype}, DTYPES),
        ("options", set(words), ("plain", *SCOPE_WORDS)),
    ):
        for word in sorted(given - {ANY, *known}):
            raise unknown(axis, word, known)
    # Any other backend or device is a vendor's name, which may well hold a hyphen.
    for axis, word in (("device", device), ("backend", backend)):
        if word != ANY and (_NO_NAME.fullmatch(word) or (axis == "device" and not _is_word(word))):
            raise UsageError(f"no run has the {axis} {word!r}. Name one, or write * for any.")
    only_inference = "freezing" in words or backend in EXPORTERS
    only_training = "compiled_autograd" in words
    if (mode == "training" and only_inference) or (mode == "inference" and only_training):
        raise UsageError(f"no run in {mode} has this backend and these options. Correct the mode.")
    options = "+".join(word + words[word] for word in SCOPE_WORDS if word in words) or "plain"
    backend = backend if backend in BACKENDS else backend_as_written
    return Scope(device, backend, mode, dtype, ANY if ANY in words else options)


def _is_word(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def _meant(word: str) -> str:
    word = re.sub(r"[-\s]+", "_", word.strip()).removeprefix("torch.")
    return _SYNONYMS.get(word, word)
