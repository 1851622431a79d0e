"""Backends in which one ATen op is wrong, and the task that tries them on an op's samples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.utils import _pytree as pytree

from compilegate_runner.compiling import Compiler
from compilegate_runner.judging.trial import Trial
from compilegate_runner.operators import core
from compilegate_runner.records import Record, Status
from compilegate_runner.tasks import samples

# These say where a result is kept or how it is found, and change none of its values.
_IDLE = (
    *("layout", "device", "pin_memory", "memory_format", "non_blocking"),
    *("implicit", "sorted", "sparse", "sparse_grad"),
)
_ONLY_FOR_ITS_BACKWARD = ("embedding",)  # whose result none of its optional arguments changes


@dataclass(frozen=True)
class WrongOp:
    """It ignores ``argument``, and takes its default. Without one, its results are 1% too large."""

    op: str
    argument: str = ""

    @property
    def name(self) -> str:
        return f"{self.op} {self.argument}".strip()

    def shows_in(self, op: Any, args: Any, kwargs: Any) -> bool:
        if str(getattr(op, "overloadpacket", "")) != self.op:
            return False
        default = _defaults(op).get(self.argument)
        given = _by_name(op, args, kwargs).get(self.argument, default)
        differs = isinstance(given, Tensor) or given != default
        return not self.argument or (self.argument in _defaults(op) and differs)

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not self.shows_in(op, args, kwargs):
            return op(*args, **kwargs)
        if self.argument:
            return op(**{**_by_name(op, args, kwargs), self.argument: _defaults(op)[self.argument]})
        return pytree.tree_map_only(Tensor, _too_large, op(*args, **kwargs))


def _by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**dict(zip((one.name for one in op._schema.arguments), args, strict=False)), **kwargs}


def _defaults(op: Any) -> dict[str, Any]:
    return {one.name: one.default_value for one in op._schema.arguments if one.has_default_value()}


def _too_large(tensor: Tensor) -> Tensor:
    return tensor * 1.01 if tensor.is_floating_point() else tensor


def backend_with(call: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Behind AOTAutograd, it hands each op and its arguments to ``call``."""

    class Interpreter(fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            return call(target, args, kwargs)

    return aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(Interpreter(graph).run))


wrong_product = backend_with(WrongOp("aten.mul"))


@functools.cache
def by_the_rule() -> list[WrongOp]:
    """For each core op that a backend can get: its last optional argument, and its backward op."""
    return [fault for name in core() for fault in _faults_of(name.removeprefix("aten."))]


def _faults_of(name: str) -> Iterator[WrongOp]:
    packet = getattr(torch.ops.aten, name)
    overloads = [getattr(packet, overload) for overload in sorted(packet.overloads())]
    reaching = [op for op in overloads if torch.Tag.core in op.tags and _reaches_a_backend(op)]
    for op in reaching if name not in _ONLY_FOR_ITS_BACKWARD else ():
        if optional := [argument for argument in _defaults(op) if argument not in _IDLE]:
            yield WrongOp(str(packet), optional[-1])
            break
    backward = getattr(getattr(torch.ops.aten, f"{name}_backward", None), "default", None)
    if reaching and backward and _reaches_a_backend(backward):
        yield WrongOp(str(backward.overloadpacket))


def _reaches_a_backend(op: Any) -> bool:
    """Tracing replaces any other by its parts, before there is a backward pass."""
    keys = torch._C.DispatchKey
    is_composite = op.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
    return not (is_composite or keys.Autograd in op.py_kernels)


def run(trial: Trial, compiler: Compiler) -> Record:
    """The status is that of the sound backend. It tells which faults the samples could show."""
    shown: dict[str, WrongOp] = {}

    def sound(op: Any, args: Any, kwargs: Any) -> Any:
        shown.update({one.name: one for one in by_the_rule() if one.shows_in(op, args, kwargs)})
        return op(*args, **kwargs)

    def checked(backend: Callable[..., Any]) -> Record:
        blank = Record(trial.model.name, Status.PASS)
        return samples.run(trial.model, trial.settings, blank, Compiler(backend), lambda _: None)

    status = checked(backend_with(sound)).status
    tried = shown.values() if status is Status.PASS else ()
    wrong = (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN)
    caught = [fault.name for fault in tried if checked(backend_with(fault)).status in wrong]
    planted = [fault.name for fault in by_the_rule()]
    return Record(trial.model.name, status, measurements={"planted": planted, "caught": caught})
