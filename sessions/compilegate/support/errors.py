"""The errors that users see without a traceback."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class CompilegateError(Exception):
    """The message names the cause and a remedy."""


class UsageError(CompilegateError):
    """Input that cannot be worked with."""


class ToolError(CompilegateError):
    """A program failed, such as a compiler or an installer, or the machine lacks something."""


class NetworkError(ToolError):
    """A server did not answer as it should."""


def unknown(kind: str, name: object, known: Iterable[str], where: object = "") -> UsageError:
    names = sorted(set(known))
    if close := nearest(str(name), names, 0.5):
        hint = f"Did you mean {close!r}?"
    elif names:
        hint = f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
    else:
        hint = "None is defined."
    return UsageError(f"{f'{where}: ' if where else ''}unknown {kind} {str(name)[:80]!r}. {hint}")


def nearest(name: str, known: Iterable[str], cutoff: float) -> str:
    """The known word that ``name`` is probably a misspelling of, if any."""
    names = {word.casefold(): word for word in known}
    return next((names[word] for word in get_close_matches(name.casefold(), names, 1, cutoff)), "")


def explain(error: CompilegateError | OSError) -> str:
    if isinstance(error, CompilegateError):
        return str(error)
    place = f" ({error.filename})" if error.filename else ""
    return f"{error.strerror or error}{place}. Check the path, its permissions and free space."


def require_version(found: object, supported: int, where: object) -> None:
    if type(found) is not int or not 1 <= found <= supported:
        raise UsageError(
            f"{where}: format version {found!r}, but this release reads up to {supported}. "
            "Upgrade compilegate."
        )
