"""Which ATen ops reached the backend, and which of those it handed back to eager."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

_AOT = "torch._functorch._aot_autograd"
_TRACERS = (f"{_AOT}.graph_capture", f"{_AOT}.dispatch_and_compile_graph")  # the newer first
_FORWARD = "compilegate::forward"
_COMPILED = (_FORWARD, "CompiledFunctionBackward")
Seen = set[tuple[str, str]]  # an op, and a dtype


class Operators:
    """Of all the compiles of one model.

    A backend that uses AOTAutograd is given decomposed ops, and those of the backward pass. Any
    other is given dynamo's graph, whose ops are taken from dynamo's own run of it.
    """

    def __init__(self, *, all_in_eager: bool) -> None:
        self._all_in_eager = all_in_eager  # which saves listening, and the memory that it takes
        self._traced: Seen = set()
        self._decomposed: Seen = set()
        self._run: set[tuple[str, ...]] = set()  # the ops that eager ran, each within its callers
        self._depth = 0
        self._is_profiling = False

    def described(self) -> dict[str, Any]:
        dtypes: dict[str, list[str]] = {}
        for name, dtype in sorted(self._decomposed or self._traced):
            dtypes.setdefault(name, []).extend(filter(None, [dtype]))
        outermost = {next((name for name in path if name in dtypes), "") for path in self._run}
        in_eager = dtypes if self._all_in_eager else outermost - {""}
        return {"operators": dtypes, "eager_operators": sorted(in_eager)}

    @contextmanager
    def gathering(self) -> Iterator[None]:
        with ExitStack() as undo:
            running = self._noting_dynamos(torch._dynamo.utils.run_node)
            undo.enter_context(mock.patch.object(torch._dynamo.utils, "run_node", running))
            if name := next(filter(importlib.util.find_spec, _TRACERS), None):
                tracer = importlib.import_module(name)
                tracing = self._noting_aots(tracer._create_graph)
                undo.enter_context(mock.patch.object(tracer, "_create_graph", tracing))
            yield

    def listen(self) -> AbstractContextManager[object]:
        """Listen to what eager runs from now on. Gives the context of a compiled forward pass."""
        if self._all_in_eager:
            return nullcontext()
        self._is_profiling = True
        kinds = torch._C._profiler
        off = [False] * 5
        config = kinds.ProfilerConfig(kinds.ProfilerState.CPU, *off, kinds._ExperimentalConfig())  # type: ignore[call-arg, arg-type]
        torch.autograd._enable_profiler_legacy(config)  # type: ignore[attr-defined]
        return torch.autograd.profiler.record_function(_FORWARD)

    def stop(self, *, keep: bool) -> None:
        if self._is_profiling:
            self._is_profiling = False
            threads = torch.autograd._disable_profiler_legacy()  # type: ignore[attr-defined]
            self._run.update(path for events in threads if keep for path in _paths(events))

    def _noting_dynamos(self, run_node: Callable[..., Any]) -> Callable[..., Any]:
        dispatch: Any = FakeTensorMode.dispatch

        def noted(mode: Any, op: Any, types: Any, args: Any = (), *rest: Any, **more: Any) -> Any:
            self._depth += 1
            try:
                result = dispatch(mode, op, types, args, *rest, **more)
            finally:
                self._depth -= 1
            self._traced.update(() if self._depth else _named(op, args, result))
            return result

        def running(*args: Any, **kwargs: Any) -> Any:
            before, FakeTensorMode.dispatch = FakeTensorMode.dispatch, noted  # type: ignore[method-assign, assignment]
            try:
                return run_node(*args, **kwargs)
            finally:
                FakeTensorMode.dispatch = before  # type: ignore[method-assign]

        return running

    def _noting_aots(self, trace: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> Any:
            module, live = trace(*args, **kwargs), set[Any]()
            for node in reversed(module.graph.nodes):
                if node.is_impure() or not live.isdisjoint(node.users):
                    live.add(node)
                    given = [one.meta.get("val") for one in node.all_input_nodes]
                    self._decomposed.update(_named(node.target, given, node.meta.get("val")))
            return module

        return noted


def core() -> list[str]:
    """The ops of which some overload belongs to the core ATen set."""
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    found = set()
    for name, _, overload in (name.partition(".") for name in names):
        if torch.Tag.core in torch._C._get_operation_overload(name, overload)[2]:
            found.add(name.replace("::", "."))
    return sorted(found)


def _named(op: Any, given: Any, result: Any) -> Seen:
    """Its dtype is that of the first real tensor that it takes or makes, or else of any."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace == "prim":
        return set()
    values = pytree.tree_leaves((given, result))
    dtypes = [value.dtype for value in values if isinstance(value, torch.Tensor)]
    real = [dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex]
    return {
        (str(op.overloadpacket), "".join(map(str, (real or dtypes)[:1])).removeprefix("torch."))
    }


def _paths(events: Iterable[Any]) -> Iterator[tuple[str, ...]]:
    stack: dict[int, str] = {}
    for event in events:
        if event.kind() == "pop":
            stack.pop(event.handle(), None)
        elif event.kind() == "push":
            stack[event.handle()] = event.name()
            if any(name in _COMPILED for name in stack.values()):
                yield tuple(name.replace("::", ".") for name in stack.values())
