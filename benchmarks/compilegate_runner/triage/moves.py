"""The ways in which a program can be made smaller. Each gives candidates, the boldest first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .findings import Origin
from .program import Aspect, Op, Program, Ref, Value
from .script import MOST_LITERALS, sharing_memory

_WINDOW, _OVERLAP = 20, 8
_REAL_FILLS = (
    "torch.randn({shape})",
    "torch.rand({shape})",
    "(torch.randn({shape}) * 2).round().div(2)",
    "torch.zeros({shape}).neg()",
)


def windows(program: Program) -> Iterator[Program]:
    """Overlapping runs of ops, in order, so that each op is compiled with its neighbours."""
    starts = range(0, max(1, len(program.ops) - _OVERLAP), _WINDOW - _OVERLAP)
    for start in sorted(starts, key=lambda start: start + _WINDOW <= program.suspect):
        yield program.keeping(program.ops[start : start + _WINDOW])
    yield program


def only_what_is_wrong(program: Program) -> Iterator[Program]:
    if program.symptom.aspect in (Aspect.OUTPUT, Aspect.LAYOUT, Aspect.ALIASING):
        yield program.leading_to(program.symptom.wrong[:1])
    elif len(program.outputs) > 1:
        yield program.leading_to(program.outputs[-1:])


def without_ops(program: Program, count: int) -> Iterator[Program]:
    """From the end, so that the earliest of several faults is the one that stays."""
    ops = program.ops
    for stop in range(len(ops), 0, -count):
        if kept := ops[: max(0, stop - count)] + ops[stop:]:
            yield program.keeping(kept)


def around_ops(program: Program) -> Iterator[Program]:
    """An op may only be passing on a layout or a fusion, which its neighbours can do directly."""
    last = program.calls[-1]
    for op in program.ops[:-1]:
        if len(op.makes) != 1:
            continue
        result, rest = op.makes[0], [each for each in program.ops if each is not op]
        made = {ref for each in program.ops for ref in each.makes}
        alike = [ref for ref in op.uses if ref in made and _alike(last[ref], last[result])]
        for source in alike[:1]:
            yield _substituted(replace(program, ops=tuple(rest)), result, source)
        if last[result].tensor.dim() == 4:
            changes = [{result: _channels_last(call[result])} for call in program.calls]
            without = program.keeping(rest).with_values(changes)
            yield without.leading_to([ref for ref in without.outputs if ref in program.outputs])


def _alike(left: Value, right: Value) -> bool:
    return (left.tensor.shape, left.tensor.dtype) == (right.tensor.shape, right.tensor.dtype)


def _substituted(program: Program, old: Ref, new: Ref) -> Program:
    def swap(leaf: Any) -> Any:
        return new if leaf == old else leaf

    ops = tuple(op.mapped(swap) for op in program.ops)
    return replace(program, ops=ops).leading_to(list(dict.fromkeys(map(swap, program.outputs))))


def _channels_last(value: Value) -> Value:
    relaid = value.tensor.contiguous(memory_format=torch.channels_last)
    return replace(value, tensor=relaid, memory=id(relaid))


def fewer_calls(program: Program) -> Iterator[Program]:
    calls = program.calls
    if len(calls) > 1:
        yield replace(program, calls=calls[-1:])
        for index in reversed(range(len(calls))):
            yield replace(program, calls=calls[:index] + calls[index + 1 :])


def fewer_settings(program: Program) -> Iterator[Program]:
    settings, switches = program.settings, program.switches
    if settings.training and program.symptom.aspect not in (
        Aspect.GRADIENT,
        Aspect.MISSING_GRADIENT,
    ):
        yield replace(program, settings=replace(settings, mode="inference"))
    if settings.compile_mode:
        yield replace(program, settings=replace(settings, compile_mode=""))
    for name in switches:
        yield replace(program, switches={key: switches[key] for key in switches if key != name})


def sizes_of(program: Program) -> list[tuple[int, ...]]:
    """Each size that an input has, as it is in each call. The largest come first."""
    if any(sharing_memory(program, call) for call in program.calls):
        return []
    refs = [ref for ref, _ in program.tensors(program.calls[-1])]
    found = {series for ref in refs for series in _sizes(program, ref)}
    return sorted((series for series in found if min(series) > 1), reverse=True)


def _sizes(program: Program, ref: Ref) -> list[tuple[int, ...]]:
    return list(zip(*(call[ref].tensor.shape for call in program.calls), strict=False))


def smaller(program: Program, series: tuple[int, ...]) -> Iterator[Program]:
    """Every dimension of that size shrinks, and so does the number where an op spells it."""
    least = min(series)
    for target in sorted({2, 3, least // 4, least // 2} & set(range(2, least))):
        new = tuple(size - least + target for size in series)
        changes: list[dict[Ref, Any]] = [{} for _ in program.calls]
        for ref in program.inputs:
            values = [call[ref] for call in program.calls]
            for change, value, old, size in zip(changes, values, series, new, strict=True):
                if isinstance(value, Value):
                    dims = [dim for dim, each in enumerate(_sizes(program, ref)) if each == series]
                    change[ref] = replace(value, tensor=_resized(value.tensor, dims, old, size))
                elif tuple(values) == series:
                    change[ref] = size
        resized = program.with_values(changes)
        if len(set(series)) == 1 and least > 3:
            resized = _respelt(resized, least, target)
        yield resized


def _respelt(program: Program, old: int, new: int) -> Program:
    def swap(leaf: Any) -> Any:
        return new if type(leaf) is int and leaf == old else leaf

    return replace(program, ops=tuple(op.mapped(swap) for op in program.ops))


def _resized(tensor: Tensor, dims: list[int], old: int, size: int) -> Tensor:
    """The order of the strides stays, and so do their gaps. So do indices stay in range."""
    part = tensor[tuple(slice(size if dim in dims else None) for dim in range(tensor.dim()))]
    if tensor.dtype is torch.int64 and tensor.numel() and size <= int(tensor.max()) < old:
        part = part % size
    strides, before, after = [0] * tensor.dim(), 1, 1
    for dim in sorted(range(tensor.dim()), key=lambda at: (tensor.stride(at), tensor.shape[at])):
        if tensor.stride(dim):
            strides[dim] = after * max(1, tensor.stride(dim) // before)
            before, after = tensor.stride(dim) * tensor.shape[dim], strides[dim] * part.shape[dim]
        else:
            part = part.narrow(dim, 0, min(1, part.shape[dim]))
    shape = [size if dim in dims else each for dim, each in enumerate(tensor.shape)]
    memory = tensor.new_zeros(max(after, 1))
    memory.as_strided(part.shape, strides).copy_(part)
    return memory.as_strided(shape, strides)


def seeded(program: Program) -> Iterator[Program]:
    """Random values for all the inputs, or else for one that is too large to spell out."""
    left = {ref: value for ref, value in program.tensors(program.calls[-1]) if not value.fill}
    if left:
        yield _filled(program, {ref: _fills(value)[0] for ref, value in left.items()})
    for ref, value in left.items():
        for fill in _fills(value) if value.tensor.numel() > MOST_LITERALS else ():
            yield _filled(program, {ref: fill})


def _fills(value: Value) -> tuple[str, ...]:
    tensor = value.tensor
    if tensor.is_floating_point() or tensor.is_complex():
        return _REAL_FILLS
    low, high = (int(tensor.min()), int(tensor.max())) if tensor.numel() else (0, 0)
    return (f"torch.randint({low}, {high + 1}, {{shape}})",)


def _filled(program: Program, fills: Mapping[Ref, str]) -> Program:
    return program.with_values(
        [{ref: replace(call[ref], fill=fills[ref]) for ref in fills} for call in program.calls]
    )


def with_gradients_shown(program: Program) -> tuple[Program, dict[Ref, Ref]]:
    """Zeros are added to each inner result, since the zeros' gradient is that result's.

    Also gives the result that each of the new inputs stands for.
    """
    free, shown = 1 + max(ref.number for ref in program.calls[-1]), dict[Ref, Ref]()
    ops: list[Op] = []
    changes: list[dict[Ref, Any]] = [{} for _ in program.calls]
    for op in program.ops:
        ops.append(op)
        for result in op.makes if op.origin.backward and op is not program.ops[-1] else ():
            shown[zeros := Ref(free + len(shown))] = result
            ops.append(Op("torch.Tensor.add", (result, zeros), {}, (result,), Origin("add")))
            for change, call in zip(changes, program.calls, strict=True):
                blank = torch.zeros_like(call[result].tensor)
                change[zeros] = replace(call[result], tensor=blank, memory=id(blank))
    return replace(program, ops=tuple(ops)).with_values(changes), shown
