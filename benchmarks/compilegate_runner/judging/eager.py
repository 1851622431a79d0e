"""Calling a model with nothing compiled, whatever it has compiled of itself."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._dynamo import eval_frame

from ..models.subject import Inputs

# Where a compiled function hands dynamo its compiler: since torch 2.6, since 2.4, and before.
_SWITCHES = ("_callback_from_stance", "_maybe_set_eval_frame", "set_eval_frame")
# torch.cond and its kin trace their branches with dynamo even in eager, and cannot work without.
_TRACED_IN_EAGER = ("torch._higher_order_ops", "torch.nn.attention")


class Call:
    """A way to call a model. This one calls it as it stands."""

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        return module(*inputs.args, **inputs.kwargs)

    def running(self) -> AbstractContextManager[object]:
        """What holds for a whole run, backward passes included."""
        return nullcontext()


class Eager(Call):
    """``met_compiled`` counts the calls of the model's compiled parts, which ran in eager."""

    met_compiled = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        name = next(name for name in _SWITCHES if hasattr(eval_frame, name))
        original, can_force = getattr(eval_frame, name), name == _SWITCHES[0]

        def switch(callback: Any) -> Any:
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if callback and caller.startswith(_TRACED_IN_EAGER):
                return callback if can_force else original(callback)
            self.met_compiled += bool(callback)
            if callback and not can_force:
                raise RuntimeError(
                    f"the model compiles itself, and torch {torch.__version__} cannot run it in "
                    "eager for a reference. Use torch 2.6 or newer, or pass the uncompiled model"
                )
            return original(callback)

        eval_frame.skip_code(switch.__code__)  # torch 2.6 calls it while dynamo is on
        with stance("force_eager"), mock.patch.object(eval_frame, name, switch):
            yield


def stance(name: Any) -> AbstractContextManager[object]:
    set_stance = getattr(torch.compiler, "set_stance", None)  # since torch 2.6
    context: AbstractContextManager[object] = set_stance(name) if set_stance else nullcontext()
    return context
