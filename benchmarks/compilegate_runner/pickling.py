"""Pickling a user's objects, with the code that no other process could import."""

from __future__ import annotations

import marshal
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-not-found, unused-ignore]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # whose file cloudpickle would leave out
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)
