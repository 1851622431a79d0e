"""The names of probes, as a flag, a key or an argument gives them."""

from __future__ import annotations

from collections.abc import Iterable

from compilegate_runner.protocol import PROBES

from .errors import unknown


def probe_names(chosen: str | Iterable[str], where: str = "") -> tuple[str, ...]:
    """In the order in which they run. Any of the texts may hold several names, with commas."""
    texts = [chosen] if isinstance(chosen, str) else chosen
    words = {word.strip().lower() for text in texts for word in text.split(",")} - {"", "none"}
    for word in sorted(words - {"all", *PROBES}):
        raise unknown("probe", word, ("all", "none", *PROBES), where)
    return tuple(name for name in PROBES if name in words or "all" in words)
