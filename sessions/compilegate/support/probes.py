"""The names of probes, as a flag, a key or an argument gives them."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import NamedTuple

from compilegate_runner.protocol import DEFAULT_PROBES, PROBES

from .errors import unknown

_SETS = MappingProxyType({"default": DEFAULT_PROBES, "all": PROBES, "none": ()})


class Probes(NamedTuple):
    """In the order in which they run. The ``thorough`` ones were named, or chosen by ``all``."""

    probes: tuple[str, ...]
    thorough: tuple[str, ...]


def chosen_probes(chosen: str | Iterable[str], where: str = "") -> Probes:
    """Any of the texts may hold several names, with commas. ``-sizes`` leaves that one out."""
    texts = [chosen] if isinstance(chosen, str) else chosen
    words = {word.strip().lower() for text in texts for word in text.split(",")} - {""}
    left_out = {word[1:].strip() for word in words if word.startswith("-")}
    named = {word for word in words if not word.startswith("-")}
    for word in sorted((named - set(_SETS) | left_out) - set(PROBES)):
        raise unknown("probe", word, (*_SETS, *PROBES), where)
    if left_out and not named:
        named = {"default"}
    wanted = {name for word in named for name in _SETS.get(word, [word])} - left_out
    probes = tuple(name for name in PROBES if name in wanted)
    return Probes(probes, tuple(name for name in probes if named & {name, "all"}))
