"""A nox plugin that guards ``torch.compile``. Only the names below are public."""

from .gate.check import check_csv
from .gate.verdict import Verdict
from .plugin import register
from .support.errors import UsageError

__all__ = ["UsageError", "Verdict", "check_csv", "register"]
