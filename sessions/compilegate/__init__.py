"""A nox plugin that guards ``torch.compile``. Only these names and ``testing`` are public."""

import importlib
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cli.check import check_csv
    from .plugin import register
    from .reports.report import Report as Verdict
    from .support.errors import CompilegateError, UsageError

__all__ = ["CompilegateError", "UsageError", "Verdict", "check_csv", "register"]
_HOMES = MappingProxyType(
    {
        "CompilegateError": ("support.errors", "CompilegateError"),
        "UsageError": ("support.errors", "UsageError"),
        "Verdict": ("reports.report", "Report"),
        "check_csv": ("cli.check", "check_csv"),
        "register": ("plugin", "register"),
    }
)


def __getattr__(name: str) -> Any:
    """Imports late, so that ``compilegate.testing`` works in a pinned env, which has no nox."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
