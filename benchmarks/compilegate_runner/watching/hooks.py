"""The places at which calls are caught: every module, ``torch.compile``, and named functions."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from .copies import COMPILED_FROM
from .imports import around_import
from .recorder import Outcome, Recorder

_CALLS_OF_A_MODULE = ("__call__", "_wrapped_call_impl", "_call_impl")
_COMPILE_FOR_THE_USER = ("torch", "torch.compiler", "torch.nn.modules.module")
_ARGUMENTS = ("backend", "mode", "options", "dynamic", "fullgraph")
_WRAPS = "_compilegate_wraps"


class _Within(threading.local):
    module = function = False


class Hooks:
    """Under dynamo each of them steps aside, so that the user's own compiles see what they did."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._within = _Within()
        self._plain_call: Any = nn.Module._call_impl
        self._call = self._module_hook(self._plain_call)
        setattr(nn.Module, "_call_impl", self._call)  # noqa: B010
        setattr(torch, "compile", self._compile_hook(torch.compile))  # noqa: B010
        # As it is imported, dynamo notes how a module is called when nobody has interfered.
        around_import("torch._dynamo", lambda _: self._aside())

    def wrap_functions(self, module: ModuleType, name: str) -> None:
        """Those that ``name`` stands for: the module's own public ones, or the one so named."""
        for key, value in list(vars(module).items()):
            if not isinstance(value, FunctionType) or {_WRAPS, COMPILED_FROM} & vars(value).keys():
                continue
            if inspect.isgeneratorfunction(value) or inspect.iscoroutinefunction(value):
                continue  # a call of these computes nothing yet
            is_own = value.__module__ == module.__name__ == name and not key.startswith("_")
            if is_own or f"{module.__name__}.{key}" == name:
                wrapper = self._function_hook(value)
                for home in (module, sys.modules.get(value.__module__)):
                    if getattr(home, key, None) is value:
                        setattr(home, key, wrapper)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        before = nn.Module._call_impl
        if before is self._call:
            setattr(nn.Module, "_call_impl", self._plain_call)  # noqa: B010
        try:
            yield
        finally:
            if before is self._call:
                setattr(nn.Module, "_call_impl", before)  # noqa: B010

    @contextmanager
    def _outermost(self, kind: str, callee: Any, args: Any, kwargs: Any) -> Iterator[Outcome]:
        setattr(self._within, kind, True)
        try:
            with self.recorder.recording(callee, args, kwargs) as outcome:
                yield outcome
        finally:
            setattr(self._within, kind, False)

    def _module_hook(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            passes = torch.compiler.is_compiling() or _dynamo_callback() is not None
            if passes or not self.recorder.reach(type(module)) or self._within.module:
                return plain(module, *args, **kwargs)
            with self._outermost("module", module, args, kwargs):
                return plain(module, *args, **kwargs)

        return call

    def _function_hook(self, function: FunctionType) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            passes = torch.compiler.is_compiling() or _dynamo_callback() is not None
            if passes or self._within.module or self._within.function:
                return function(*args, **kwargs)
            with self._outermost("function", call, args, kwargs) as outcome:
                result = function(*args, **kwargs)
                outcome.is_nothing = result is None
                return result

        vars(call).update({_WRAPS: function, "__prepare_scriptable__": lambda: function})
        with suppress(ValueError):  # it wraps a builtin
            vars(call)["__signature__"] = inspect.signature(function)
        return call

    def _compile_hook(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def compile(model: Any = None, **how: Any) -> Any:
            if torch.compiler.is_compiling() or model is None or inspect.isclass(model):
                return plain(model, **how)
            caller = sys._getframe(1).f_globals.get("__name__", "")
            compiled = plain(self._unwrapped(model), **how)
            is_torchs = caller.startswith("torch.") and caller not in _COMPILE_FOR_THE_USER
            if is_torchs or how.get("disable") or compiled is model:
                return compiled
            if isinstance(model, MethodType) and model.__name__ in _CALLS_OF_A_MODULE:
                model = model.__self__
            given = {name: how[name] for name in _ARGUMENTS if how.get(name) is not None}
            if isinstance(compiled, nn.Module):
                compiled.forward = self._compiled_hook(compiled.forward, model, given)
                return compiled
            return self._compiled_hook(compiled, model, given)

        return compile

    def _unwrapped(self, model: Any) -> Any:
        """All that one hook wraps would otherwise share its code, and its limit of recompiles."""
        if isinstance(model, MethodType) and model.__func__ is self._call:
            return MethodType(self._plain_call, model.__self__)
        return vars(model).get(_WRAPS, model) if isinstance(model, FunctionType) else model

    def _compiled_hook(
        self, compiled: Callable[..., Any], model: Any, how: Mapping[str, Any]
    ) -> Callable[..., Any]:
        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if torch.compiler.is_compiling() or _dynamo_callback() is not None:
                return compiled(*args, **kwargs)
            callee = call if isinstance(model, FunctionType) else model
            with self.recorder.recording(callee, args, kwargs, how), self._aside():
                return compiled(*args, **kwargs)

        vars(call)[COMPILED_FROM] = call, model  # since another decorator may copy it
        return call


_dynamo_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)
