"""A nox plugin that guards ``torch.compile``. Only these names and ``testing`` are public."""

import importlib
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .gate.verdict import Verdict
    from .plugin import register
    from .store.check import check_csv
    from .support.errors import CompilegateError, UsageError

__all__ = ["CompilegateError", "UsageError", "Verdict", "check_csv", "register"]
_HOMES = MappingProxyType(
    {
        "CompilegateError": "support.errors",
        "UsageError": "support.errors",
        "Verdict": "gate.verdict",
        "check_csv": "store.check",
        "register": "plugin",
    }
)


def __getattr__(name: str) -> Any:
    """Imports late, so that ``compilegate.testing`` works in a pinned env, which has no nox."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
