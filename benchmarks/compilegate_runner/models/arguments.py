"""More samples of an op, for the arguments that all of torch's own leave at their default."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx.operator_schemas import get_signature_for_torch_op

# Their other value leaves the result open, makes a claim about the input, or is not about values.
_LEFT_ALONE = frozenset(
    {"sorted", "stable", "assume_unique", "hermitian", "check_errors", "pivot"}
    | {"sparse", "sparse_grad", "requires_grad", "pin_memory", "non_blocking", "implicit"}
)


def with_other_values(info: Any, given: Sequence[Any], dtype: torch.dtype) -> Iterator[Any]:
    """One for each real number, switch or dtype, made from a sample that is large enough."""
    signatures = _signatures(info)
    made, settled = dict[str, Any](), set(_LEFT_ALONE)
    for one in sorted(given, key=_room, reverse=True):
        for at, parameter, value in _arguments(signatures, one):
            name, other = parameter.name, _other(parameter, dtype)
            if not (value is dtype or repr(value) == repr(parameter.default)):
                settled.add(name)
            elif other is not None and name not in made:
                made[name] = _with_argument(one, at, name, other)
    yield from (one for name, one in made.items() if name not in settled)


def _signatures(info: Any) -> list[inspect.Signature]:
    """OpInfo wraps some ops in a lambda, which says nothing of their arguments."""
    if inspect.isfunction(info.op) and info.op.__name__ != "<lambda>":
        return [inspect.signature(info.op)]
    packet = getattr(torch.ops.aten, info.aten_name.rpartition(".")[2], None)
    with suppress(Exception):  # a schema with a type that Python has no name for
        return get_signature_for_torch_op(packet or info.op) or []
    return []


def _room(sample: Any) -> tuple[int, int]:
    is_tensor = isinstance(sample.input, torch.Tensor)
    return (min(sample.input.numel(), 64), len(sample.args)) if is_tensor else (0, 0)


def _arguments(
    signatures: Sequence[inspect.Signature], one: Any
) -> Iterator[tuple[int, inspect.Parameter, Any]]:
    """The optional ones, of each overload that could take the sample."""
    keywords = {name: value for name, value in one.kwargs.items() if name != "requires_grad"}
    for signature in signatures:
        with suppress(TypeError):
            bound = signature.bind(one.input, *one.args, **keywords).arguments
            for at, parameter in enumerate(signature.parameters.values()):
                if parameter.default is not parameter.empty:
                    yield at, parameter, bound.get(parameter.name, parameter.default)


def _other(parameter: inspect.Parameter, dtype: torch.dtype) -> object:
    if parameter.name == "dtype":
        return torch.float64 if dtype.is_floating_point else None
    if isinstance(parameter.default, bool):
        return not parameter.default
    return parameter.default + 0.25 if isinstance(parameter.default, float) else None


def _with_argument(one: Any, at: int, name: str, value: object) -> Any:
    changed = copy.copy(one)
    if 0 < at <= len(one.args):
        changed.args = (*one.args[: at - 1], value, *one.args[at:])
    else:
        changed.kwargs = {**one.kwargs, name: value}
    return changed
