"""Watching the eager model, and noting each torch op with its values and its source line."""

from __future__ import annotations

import linecache
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from ..evidence import short
from ..judging.eager import Eager
from ..models.subject import Inputs
from ..nests import leaves
from ..processes.starting import run_to_the_end
from ..protocol import BOOT
from ..tensors import is_plain
from .findings import Origin
from .program import Op, Ref, Value, map_leaves

_LITERALS = (
    *(type(None), type(...), bool, int, float, complex, str),
    *(torch.dtype, torch.device, torch.memory_format, torch.layout),
)
_NOT_THE_USERS = (str(Path(torch.__file__).parent) + "/", str(BOOT.parent) + "/")
_BUILT_AT: Any = WeakIdKeyDictionary()


@dataclass
class Trace:
    """One call. ``reached`` are the results that a gradient came back to."""

    with_grad: bool
    ops: list[Op] = field(default_factory=list)
    values: dict[Ref, Any] = field(default_factory=dict)
    outputs: list[Ref] = field(default_factory=list)
    reached: set[Ref] = field(default_factory=set)

    def is_like(self, other: Trace) -> bool:
        """The same ops on the same refs, whatever their numbers and sizes."""

        def outline(trace: Trace) -> list[Any]:
            return [
                (op.function, op.results, [type(x) if is_number(x) else x for x in op.leaves])
                for op in trace.ops
            ]

        return outline(self) == outline(other)


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float) and not (isinstance(leaf, bool) or math.isnan(leaf))


class Recorder(TorchFunctionMode, Eager):
    """What an op that it cannot spell makes becomes an input."""

    def __init__(self) -> None:
        super().__init__()
        self.traces: list[Trace] = []
        self._copies: dict[object, tuple[StorageWeakRef, torch.UntypedStorage]] = {}
        self._refs: Any = WeakIdKeyDictionary()
        self._paths: dict[int, str] = {}

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        owner = getattr(module, "__self__", module)
        named = owner.named_modules() if isinstance(owner, nn.Module) else ()
        self._paths = {id(each): path.removeprefix("uses.0.") for path, each in named}
        self._refs = WeakIdKeyDictionary()
        self.traces.append(trace := Trace(torch.is_grad_enabled()))
        # torch.nn's transformers would notice us, and leave the fast path that users get.
        with mock.patch("torch.overrides.has_torch_function", lambda _: False), self:
            output = module(*inputs.args, **inputs.kwargs)
        returned = (leaf for _, leaf in leaves(output, "") if isinstance(leaf, Tensor))
        trace.outputs += [self._refs[leaf] for leaf in returned if leaf in self._refs]
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, given = kwargs or {}, list[Any]()
        map_leaves((args, kwargs), given.append)
        name = _name_of(func)
        if not (name and all(_is_ordinary(x) or isinstance(x, _LITERALS) for x in given)):
            return func(*args, **kwargs)
        versions = [(each, each._version) for each in given if isinstance(each, Tensor)]
        origin = self._origin(name.removesuffix(".__get__").removesuffix(".default"))
        op = Op(name, args, kwargs, (), origin, with_grad=torch.is_grad_enabled())
        op = op.mapped(lambda leaf: self._ref(leaf) if isinstance(leaf, Tensor) else leaf)
        trace = self.traces[-1]
        trace.ops.append(op)  # it stays there if it raises
        result = func(*args, **kwargs)
        trace.ops.pop()
        mutates = any(each._version != version for each, version in versions)
        made = args[0] if result is None and mutates else result
        parts = made if isinstance(made, tuple | list) else (made,)
        tensors = [part for part in parts if _is_ordinary(part)]
        unchanged = not mutates and any(made is each for each, _ in versions)
        if tensors and not unchanged:
            backward = next((type(each.grad_fn).__name__ for each in tensors if each.grad_fn), "")
            op = replace(op, origin=replace(origin, backward=backward), mutates=mutates)
            results = tuple(self._made(part) if _is_ordinary(part) else None for part in parts)
            trace.ops.append(replace(op, results=results, unpacks=parts is made))
        return result

    def _ref(self, tensor: Tensor) -> Ref:
        ref: Ref = self._refs[tensor] if tensor in self._refs else self._new(tensor)
        return ref

    def _made(self, tensor: Tensor) -> Ref:
        ref, trace = self._new(tensor), self.traces[-1]
        if tensor.grad_fn:
            tensor.register_hook(lambda grad: None if grad is None else trace.reached.add(ref))
        return ref

    def _new(self, tensor: Tensor) -> Ref:
        storage, values = tensor.untyped_storage(), self.traces[-1].values
        alive = StorageWeakRef(storage)  # while it is held, no other storage has its number
        key = (alive.cdata, tensor._version, tensor.dtype)
        if key not in self._copies or self._copies[key][1].nbytes() != storage.nbytes():
            self._copies[key] = alive, storage.clone() if tensor.is_cpu else storage.cpu()
        copy = torch.empty(0, dtype=tensor.dtype, device="cpu")
        copy.set_(self._copies[key][1], tensor.storage_offset(), tensor.shape, tensor.stride())
        ref = self._refs[tensor] = Ref(len(values))
        weight = isinstance(tensor, nn.Parameter)
        values[ref] = Value(copy, tensor.device.type, alive.cdata, tensor.requires_grad, weight)
        return ref

    def _origin(self, name: str) -> Origin:
        frames = list(_frames_below(Recorder.__call__.__code__))
        inside = [frame for frame in frames if id(frame.f_locals.get("self")) in self._paths]
        module = self._paths[id(inside[0].f_locals["self"])] if inside else ""
        own = [each for each in frames if not each.f_code.co_filename.startswith(_NOT_THE_USERS)]
        file, line = (frame := (own or inside or frames)[0]).f_code.co_filename, frame.f_lineno
        # A stock layer that no code of the user's calls has the line that built it.
        built = (_BUILT_AT.get(each.f_locals["self"]) for each in inside if not own)
        file, line = next(filter(None, built), (file, line))
        code = linecache.getline(file, line).strip()
        return Origin(name.rpartition(".")[2].strip("_"), module, f"{short(file)}:{line}", code)


def noting_where_built() -> AbstractContextManager[object]:
    build = nn.Module.__init__

    def noted(module: nn.Module, *args: Any, **kwargs: Any) -> None:
        build(module, *args, **kwargs)
        frames = _frames_below(run_to_the_end.__code__)
        if own := next(
            (f for f in frames if not f.f_code.co_filename.startswith(_NOT_THE_USERS)), None
        ):
            _BUILT_AT[module] = own.f_code.co_filename, own.f_lineno

    return mock.patch.object(nn.Module, "__init__", noted)


def _frames_below(outermost: Any) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not outermost:
        yield frame
        frame = frame.f_back


def _is_ordinary(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and is_plain(value) and not value.is_conj()


def _name_of(func: Callable[..., Any]) -> str:
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{func}"
    plain = getattr(func, "__name__", "")
    for prefix, owner in (("", torch), ("nn.functional.", nn.functional), ("Tensor.", Tensor)):
        if getattr(owner, plain, None) is func:
            return f"torch.{prefix}{plain}"
    name = resolve_name(func) or ""
    if not name and getattr(torch._C.TensorBase, plain, None) is func:
        return f"torch.Tensor.{plain}"
    return "" if name.endswith((".__set__", ".backward", ".register_hook")) else name


def merged(traces: Sequence[Trace]) -> tuple[tuple[Op, ...], tuple[dict[Ref, Any], ...]]:
    """The ops of like traces, with a ref for each number that differs, and each call's values."""
    calls = tuple(dict(trace.values) for trace in traces)
    refs: dict[str, Ref] = {}

    def shared(series: tuple[Any, ...]) -> Any:
        if not is_number(series[-1]) or len(set(series)) == 1:
            return series[-1]
        if all(isinstance(number, float) and number < 0 for number in series):
            return replace(shared(tuple(-number for number in series)), negated=True)
        ref = refs.setdefault(repr(series), Ref(-1 - len(refs)))
        for call, number in zip(calls, series, strict=True):
            call[ref] = number
        return ref

    def merge(versions: Sequence[Op]) -> Op:
        series = zip(*(op.leaves for op in versions), strict=True)
        return versions[-1].mapped(lambda _: shared(next(series)))

    return tuple(map(merge, zip(*(trace.ops for trace in traces), strict=True))), calls
