"""A program as a script that needs only torch. The shrinker runs this very text."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from ..compiling import compile_arguments
from ..protocol import EXPORTERS, SEED
from ..switches import CONFIGS
from .findings import DATA
from .program import Aspect, Op, Program, Ref, Value

MOST_LITERALS = 16
_OPERATORS = MappingProxyType(
    {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//", "pow": "**"}
)
_LOSS = """\
def loss(outputs):
    real = [out for out in {} if out.requires_grad]
    terms = [(out.flatten() * torch.arange(1, out.numel() + 1, device=out.device).sin()).sum() for out in real]
    return sum(terms, torch.zeros((), requires_grad=True))"""  # noqa: E501


class Script:
    """``definitions`` holds ``forward``, ``examples`` and ``loss``, which may read ``data``."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.data: list[Tensor] = []
        self._names: dict[Ref, str] = {}
        self._numbers = itertools.count()
        for index, ref in enumerate(program.inputs):
            kind = "n" if ref.number < 0 else "w" if program.is_weight(ref) else "x"
            self._names[ref] = f"{kind}{index}"
        parts = [self._forward(), self._examples(), self._loss()]
        self.definitions = "\n\n".join(filter(None, map("\n".join, parts)))

    def text(self) -> str:
        parts = [list(self._preamble()), [self.definitions], self._run(), self._check()]
        return "\n\n".join(map("\n".join, parts)) + "\n"

    def _preamble(self) -> Iterator[str]:
        program, settings = self._program, self._program.settings
        switches = dict(program.switches)
        if program.symptom.random and settings.uses_inductor:
            switches["torch._inductor.config.fallback_random"] = True
        if settings.device == "cuda":
            switches["torch.backends.cudnn.allow_tf32"] = False
        used = [
            each
            for each in CONFIGS
            if any(name.startswith(each) for name in [*switches, *program.passes])
        ]
        if self.data:
            yield "import os"
        yield from (f"import {module}" for module in ("torch", *used))
        yield from program.imports
        yield ""
        yield from (f"{name} = {self._spell(value)}" for name, value in switches.items())
        yield from (f"{name} = {own.rpartition(':')[2]}" for name, own in program.passes.items())
        if settings.device == "cpu" and settings.threads:
            yield f"torch.set_num_threads({settings.threads})"
        if not settings.training:
            yield "torch.set_grad_enabled(False)"
        if self.data:
            yield f"data = torch.load(os.path.join(os.path.dirname(__file__), {DATA!r}))"

    def _forward(self) -> Iterator[str]:
        program = self._program
        yield f"def forward({', '.join(self._names[ref] for ref in program.inputs)}):"
        changed = {op.uses[0] for op in program.ops if op.mutates}
        for ref, value in program.tensors(program.calls[-1]):
            if ref in changed and value.requires_grad and program.settings.training:
                yield f"    {self._names[ref]} = {self._names[ref]}.clone()"
        for op in program.ops:
            untracked = program.settings.training and not op.with_grad
            yield f"    {'with torch.no_grad(): ' * untracked}{self._statement(op)}"
        yield f"    return {self._spell(list(program.outputs))}"

    def _statement(self, op: Op) -> str:
        if op.function == "torch.Tensor.__setitem__":
            self._names.update(dict.fromkeys(op.makes, self._spell(op.args[0])))
            return (
                f"{self._spell(op.args[0])}[{self._index(op.args[1])}] = {self._spell(op.args[2])}"
            )
        call = self._call(op)
        for ref in op.makes:
            self._names[ref] = f"y{next(self._numbers)}"
        names = [self._names[ref] if ref else "_" for ref in op.results]
        if not names:  # eager raises here
            return call
        return f"{', '.join(names)}{',' * (op.unpacks and len(names) == 1)} = {call}"

    def _call(self, op: Op) -> str:
        words = [*map(self._spell, op.args)]
        words += [f"{name}={self._spell(value)}" for name, value in op.kwargs.items()]
        owner, _, name = op.function.removesuffix(".__get__").rpartition(".")
        if owner != "torch.Tensor":
            return f"{op.function}({', '.join(words)})"
        if op.function.endswith(".__get__"):
            return f"{words[0]}.{name}"
        if name == "__getitem__":
            return f"{words[0]}[{self._index(op.args[1])}]"
        bare = name.removeprefix("__").removesuffix("__")
        if len(words) == 2 and not op.kwargs:
            if bare in _OPERATORS:
                return f"{words[0]} {_OPERATORS[bare]} {words[1]}"
            if name.startswith("__r") and bare[1:] in _OPERATORS:
                return f"({words[1]}) {_OPERATORS[bare[1:]]} {words[0]}"
        return f"{words[0]}.{name}({', '.join(words[1:])})"

    def _index(self, index: Any) -> str:
        if isinstance(index, slice):
            ends = ["" if at is None else self._spell(at) for at in (index.start, index.stop)]
            return ":".join(ends if index.step is None else [*ends, self._spell(index.step)])
        if isinstance(index, tuple) and len(index) > 1:
            return ", ".join(map(self._index, index))
        return self._spell(index)

    def _spell(self, value: Any) -> str:
        match value:
            case Ref():
                name = self._names.get(value) or self._spell(self._program.constant(value))
                return f"(-{name})" if value.negated else name
            case list():
                return f"[{', '.join(map(self._spell, value))}]"
            case tuple():
                return f"({', '.join(map(self._spell, value))}{',' * (len(value) == 1)})"
            case slice():
                return f"slice{self._spell((value.start, value.stop, value.step))}"
            case Mapping():
                return f"{{{', '.join(f'{k!r}: {self._spell(v)}' for k, v in value.items())}}}"
            case float():
                return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
            case torch.device():
                return repr(str(value))
        return "..." if value is ... else repr(value)

    def _examples(self) -> Iterator[str]:
        program = self._program
        yield from ("def examples():", "    torch.manual_seed(0)")
        for ref, value in program.tensors(program.calls[-1]):
            if value.weight:
                tensor = self._tensor(value).removesuffix(".requires_grad_()")
                frozen = "" if value.requires_grad else ", requires_grad=False"
                yield f"    {self._names[ref]} = torch.nn.Parameter({tensor}{frozen})"
        for call in program.calls:
            words = {ref: self._names[ref] for ref in program.inputs if program.is_weight(ref)}
            for number, group in enumerate(sharing_memory(program, call)):
                first = call[group[0]]
                whole = first.tensor.new_empty(0).set_(first.tensor.untyped_storage())
                yield f"    shared{number} = {self._filled(first, whole)}"
                for ref in group:
                    view = call[ref].tensor
                    where = f"{tuple(view.shape)}, {view.stride()}, {view.storage_offset()}"
                    words[ref] = f"shared{number}.as_strided({where})"
            for ref in program.inputs:
                if ref not in words:
                    plain = not isinstance(call[ref], Value)
                    words[ref] = self._spell(call[ref]) if plain else self._tensor(call[ref])
            yield f"    yield [{', '.join(words[ref] for ref in program.inputs)}]"

    def _tensor(self, value: Value) -> str:
        tensor = value.tensor
        if tensor.is_contiguous():
            text = self._filled(value, tensor)
        elif tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last):
            text = f"{self._filled(value, tensor)}.contiguous(memory_format=torch.channels_last)"
        else:
            pairs = zip(tensor.shape, tensor.stride(), strict=True)
            span = tensor.as_strided([1 + sum((size - 1) * step for size, step in pairs)], [1])
            text = (
                f"{self._filled(value, span)}.as_strided({tuple(tensor.shape)}, {tensor.stride()})"
            )
        tracked = value.requires_grad and self._program.settings.training
        return text + ".requires_grad_()" * tracked

    def _filled(self, value: Value, like: Tensor) -> str:
        moves = [repr(value.device)] * (value.device != "cpu")
        if value.fill:
            text = value.fill.format(shape=tuple(like.shape))
            moves += [str(like.dtype)] * (like.dtype not in (torch.float32, torch.int64))
        elif 0 < like.numel() <= MOST_LITERALS and not self._program.settings.private:
            dtype = "" if like.dtype in (torch.float32, torch.int64) else f", dtype={like.dtype}"
            text = f"torch.tensor({self._spell(like.tolist())}{dtype})"
        else:
            self.data.append(like)
            text = f"data[{len(self.data) - 1}].clone(memory_format=torch.contiguous_format)"
        return f"{text}.to({', '.join(moves)})" if moves else text

    def _loss(self) -> list[str]:
        outputs, idle = self._program.outputs, self._program.idle
        used = [f"outputs[{index}]" for index, ref in enumerate(outputs) if ref not in idle]
        which = f"[{', '.join(used)}]" if 0 < len(used) < len(outputs) else "outputs"
        return [_LOSS.format(which)] if self._program.settings.training else []

    def _run(self) -> list[str]:
        settings, aspect = self._program.settings, self._program.symptom.aspect
        body = ["outputs = function(*inputs)"]
        if settings.dtype == "amp":
            dtype = f", torch.{settings.amp_dtype}" if settings.amp_dtype else ""
            body = [f"with torch.autocast({settings.device!r}{dtype}):", f"    {body[0]}"]
        marks = marked_dims(self._program).items()
        body[:0] = [f"torch._dynamo.maybe_mark_dynamic(inputs[{at}], {dim})" for at, dim in marks]
        if aspect is Aspect.ERROR:
            tried = [f"    {line}" for line in body]
            body = ["try:", *tried, "except Exception:", "    seen.append('raises')"]
        else:
            body.append(f"seen.append({self._observed()})")
        seed = [f"    torch.manual_seed({SEED})"] if self._program.symptom.random else []
        start = ["def run(function):", "    calls, seen = list(examples()), []", *seed]
        loop = ["    for inputs in calls:", *(f"        {line}" for line in body)]
        return [*start, *loop, "    return seen"]

    def _observed(self) -> str:
        program, aspect = self._program, self._program.symptom.aspect
        if aspect is Aspect.RUNNING:
            backward = program.settings.training and any(op.origin.backward for op in program.ops)
            return "loss(outputs).backward()" if backward else "[out.clone() for out in outputs]"
        wrong = program.symptom.wrong[0]
        if aspect in (Aspect.INPUT, Aspect.GRADIENT, Aspect.MISSING_GRADIENT):
            given = f"inputs[{program.inputs.index(wrong)}]"
            gradient = f"torch.autograd.grad(loss(outputs), {given}, allow_unused=True)[0]"
            zeros = "materialize_grads=True"
            return {
                Aspect.INPUT: f"{given}.clone()",
                Aspect.GRADIENT: f"torch.autograd.grad(loss(outputs), {given}, {zeros})",
                Aspect.MISSING_GRADIENT: f"{gradient} is None",
            }[aspect]
        output = f"outputs[{program.outputs.index(wrong)}]"
        shares = f"x.untyped_storage().data_ptr() == {output}.untyped_storage().data_ptr()"
        return {
            Aspect.OUTPUT: f"{output}.clone()",
            Aspect.LAYOUT: f"({output}.stride(), {output}.requires_grad)",
            Aspect.ALIASING: f"[{shares} for x in inputs + outputs if torch.is_tensor(x)]",
        }[aspect]

    def _check(self) -> list[str]:
        settings, symptom = self._program.settings, self._program.symptom
        lines = [*self._compiled(), "wanted, got = run(forward), run(compiled)"]
        if symptom.aspect in (Aspect.OUTPUT, Aspect.INPUT, Aspect.GRADIENT):
            limits = f"rtol=0, atol={symptom.tolerance:g}, equal_nan=True"
            return [*lines, f"torch.testing.assert_close(got, wanted, {limits})"]
        if symptom.aspect is Aspect.RUNNING:
            return [*lines, *["torch.cuda.synchronize()"] * (settings.device == "cuda")]
        return [*lines, 'assert got == wanted, f"compiled: {got}, eager: {wanted}"']

    def _compiled(self) -> list[str]:
        settings = self._program.settings
        if settings.backend in EXPORTERS:
            strict = settings.backend == "export"
            packaged = "torch._inductor.aoti_compile_and_package(program)"
            return [
                "class Model(torch.nn.Module):",
                "    def forward(self, *inputs): return forward(*inputs)",
                f"program = torch.export.export(Model(), tuple(next(examples())), {strict=})",
                "compiled = program.module()"
                if strict
                else f"compiled = torch._inductor.aoti_load_package({packaged})",
            ]
        how = {k: self._spell(v) for k, v in compile_arguments(settings).items() if v is not None}
        _, own, name = settings.backend.rpartition(":")
        how = {"backend": name if own else repr(name), **how}
        return [f"compiled = torch.compile(forward, {', '.join(map('='.join, how.items()))})"]


def sharing_memory(program: Program, call: Mapping[Ref, Any]) -> list[list[Ref]]:
    """The groups of inputs that share memory, where an op could notice."""
    values = {ref: value for ref, value in program.tensors(call) if not value.requires_grad}
    keys = {ref: (value.memory, value.tensor.dtype) for ref, value in values.items()}
    shared = [key for key, count in Counter(keys.values()).items() if count > 1]
    groups = [[ref for ref in keys if keys[ref] == key] for key in shared]
    return groups if any(op.mutates for op in program.ops) else []


def marked_dims(program: Program) -> dict[int, int]:
    """In a dynamic run, the first dimension of each input that differs between the calls."""
    marks: dict[int, int] = {}
    for ref, _ in program.tensors(program.calls[-1]) if program.settings.dynamic == "batch" else ():
        for dim, sizes in enumerate(
            zip(*(c[ref].tensor.shape for c in program.calls), strict=False)
        ):
            if len(set(sizes)) > 1:
                marks.setdefault(program.inputs.index(ref), dim)
    return marks
