"""The places in which Python keeps values, each of which can be read and written back."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from ..nests import cells_of, has_attributes, slots_of

Contents = list[tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Items:
    """Those of a built-in container. A subclass's own methods are never called."""

    container: Any

    @property
    def _base(self) -> Any:
        kinds = (OrderedDict, dict, list, deque, set)
        return next(kind for kind in kinds if isinstance(self.container, kind))

    def read(self) -> Contents:
        if isinstance(self.container, dict):
            return list(self._base.items(self.container))
        return list(enumerate(self._base.__iter__(self.container)))

    def write(self, contents: Contents) -> None:
        base = self._base
        base.clear(self.container)
        for key, value in contents:
            if issubclass(base, dict):
                base.__setitem__(self.container, key, value)
            else:
                (base.add if base is set else base.append)(self.container, value)


@dataclass(frozen=True, eq=False)
class Names:
    """Some of the names of a module's globals, a class, a cell or an object. Any may be unset."""

    owner: Any
    names: Sequence[str]

    def read(self) -> Contents:
        if type(self.owner) is dict or isinstance(self.owner, type):
            known = self.owner if type(self.owner) is dict else vars(self.owner)
            return [(name, known[name]) for name in self.names if name in known]
        contents = []
        for name in self.names:
            with suppress(AttributeError, ValueError):
                contents.append((name, object.__getattribute__(self.owner, name)))
        return contents

    def write(self, contents: Contents) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        base = dict if type(self.owner) is dict else base
        put = base.__setitem__ if base is dict else base.__setattr__
        remove = base.__delitem__ if base is dict else base.__delattr__
        now, wanted = dict(self.read()), dict(contents)
        for name in now.keys() - wanted.keys():
            remove(self.owner, name)
        for name, value in contents:
            if name not in now or now[name] is not value:
                put(self.owner, name, value)


Holder = Items | Names


def holders_of(value: Any) -> Iterator[Holder]:
    if isinstance(value, dict | list | deque | set):
        yield Items(value)
    if not has_attributes(value) or isinstance(value, MethodType):
        return
    if isinstance(value, FunctionType):
        yield from (Names(cell, ["cell_contents"]) for cell in cells_of(value).values())
    yield Names(value, ["__class__", *slots_of(value)])  # a lazy module changes its class
    if type(getattr(value, "__dict__", None)) is dict:
        yield Items(vars(value))


def differences(before: Contents, after: Contents) -> list[Any]:
    """The values that came or went. If only their order or keys changed, that is all of them."""
    if len(before) == len(after) and all(
        old[1] is new[1] and (old[0] is new[0] or (type(old[0]) is int and old[0] == new[0]))
        for old, new in zip(before, after, strict=True)
    ):
        return []
    stayed = {id(value) for _, value in before} & {id(value) for _, value in after}
    values = [value for _, value in (*before, *after)]
    return [value for value in values if id(value) not in stayed] or values
