"""The globals and class attributes that a model uses, as they are now and not as imported.

A test may have flipped a switch, and transformers fills a registry when it builds a model.
"""

from __future__ import annotations

import enum
import pickle
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..nests import PLAIN, has_attributes, holds_tensors, is_actor
from ..state.holders import Items, Names


class Shared(NamedTuple):
    """``owner`` is ``module`` or ``module:class``. The value is pickled alone, and may not load.

    It is a plain value, or else the list of what a container or an object holds.
    """

    owner: str
    name: str
    value: bytes


def taken(used: Iterable[Names]) -> Iterator[Shared]:
    for names in used:
        of = names.owner
        owner = of.get("__name__") if type(of) is dict else f"{of.__module__}:{of.__qualname__}"
        for name, value in names.read():
            with suppress(Exception):  # if it mattered, the fingerprints will differ
                if isinstance(value, (*PLAIN, float, enum.Enum)):
                    yield Shared(owner or "", name, pickle.dumps(value))
                elif _holds_settings(value):
                    yield Shared(owner or "", name, pickle.dumps(_items(value).read()))


def put_in_place(values: Iterable[Shared]) -> None:
    """A container is filled and not replaced, since other modules may have imported it."""
    for owner, name, pickled in values:
        if owner.partition(":")[0] in sys.modules:
            with suppress(Exception):
                holder, value = pkgutil.resolve_name(owner), pickle.loads(pickled)
                if type(value) is list:
                    _items(getattr(holder, name)).write(value)
                else:
                    setattr(holder, name, value)


def _holds_settings(value: object) -> bool:
    is_an_object = has_attributes(value) and not is_actor(value)
    return (type(value) in (dict, list, set) or is_an_object) and not holds_tensors(value)


def _items(value: object) -> Items:
    return Items(value if isinstance(value, dict | list | set) else vars(value))
