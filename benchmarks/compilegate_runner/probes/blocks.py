"""The blocks that a model is made of, and which of them can share a compile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from ..judging.trial import Trial
from ..models.subject import Inputs, member_of
from ..nests import map_tensors, marks_of
from ..tensors import shape_of, through_storage
from .taps import layers_of

_FEW_ELEMENTS = 2**23


@dataclass(frozen=True, eq=False)
class Block:
    """A module, with the inputs of its first call. Its layers hold, take and give ``elements``."""

    path: str
    module: nn.Module
    inputs: Inputs
    elements: int = 0

    @property
    def kind(self) -> Hashable:
        """Blocks of one kind are likely to get one graph."""
        shapes = map(shape_of, self.inputs.tensors().values())
        return self.elements, *map(type, self.module.modules()), *shapes


def called_blocks(trial: Trial, example: Inputs) -> list[Block]:
    module, calls = member_of(trial.subject.module, example), dict[str, Inputs]()
    counts, sizes = _calls_and_sizes(trial, module, example)

    def keep(path: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        if path not in calls:
            flat = map_tensors((args, kwargs), through_storage(torch.clone))
            calls[path] = Inputs(*flat)
            for tensor in calls[path].tensors().values():
                for mark in marks_of(tensor):  # since blocks are compiled with static shapes
                    delattr(tensor, mark)

    with trial.lent(), ExitStack() as hooks:
        for path, block in _blocks_of(module, counts):
            if not isinstance(block, torch.jit.ScriptModule):  # which dynamo does not compile
                hook = block.register_forward_pre_hook(partial(keep, path), with_kwargs=True)
                hooks.enter_context(hook)
        trial.call_eagerly(module, example)
    return [
        Block(path, block, inputs, sum(sizes[id(layer)] for layer in block.modules()))
        for path, inputs in calls.items()
        for block in [module.get_submodule(path)]
    ]


def _calls_and_sizes(
    trial: Trial, module: nn.Module, example: Inputs
) -> tuple[Counter[int], Counter[int]]:
    """How often each part is called, and what each layer holds, takes and gives. Both are by id."""
    counts, sizes = Counter[int](), Counter[int]()
    layers = {id(layer) for _, layer in layers_of(module)}

    def measure(part: nn.Module, args: Any, output: Any) -> None:
        counts[id(part)] += 1
        if id(part) in layers:
            held = (*part._parameters.values(), *args[:1], output)
            sizes[id(part)] = sum(each.numel() for each in held if isinstance(each, torch.Tensor))

    with trial.lent(), ExitStack() as hooks:
        for part in module.modules():
            if not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(part.register_forward_hook(measure))
        trial.call_eagerly(module, example)
    return counts, sizes


def materialise(trial: Trial, block: Block) -> None:
    """A lazy layer changes its class in its first call, and would so lose its taps."""
    if any(isinstance(layer, LazyModuleMixin) for layer in block.module.modules()):
        trial.call_eagerly(block.module, block.inputs)


def _blocks_of(
    module: nn.Module, calls: Counter[int], path: str = ""
) -> Iterator[tuple[str, nn.Module]]:
    """The largest modules with weights in which no block repeats, or is called again."""
    if not next(layers_of(module), None):
        return
    is_list = isinstance(module, nn.ModuleList | nn.ModuleDict)
    own_calls = max(1, calls[id(module)])
    loops = any(calls[id(part)] > own_calls and _is_a_block(part) for part in module.modules())
    if not (is_list or loops or any(map(_repeats_blocks, module.modules()))):
        yield path, module
        return
    for name, child in module.named_children():
        yield from _blocks_of(child, calls, f"{path}.{name}".lstrip("."))


def _is_a_block(module: nn.Module) -> bool:
    return any(path for path, _ in layers_of(module))


def _repeats_blocks(module: nn.Module) -> bool:
    blocks = filter(_is_a_block, module.children())
    listed = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    kinds = Counter(type(child) for child in blocks if listed or type(child) is not nn.Sequential)
    return any(count > 1 for count in kinds.values())


def groups_of(blocks: Sequence[Block], *, share_graphs: bool) -> Iterator[list[Block]]:
    """Where blocks of a kind ``share_graphs``, so do groups: each has one of the same kinds.

    A group needs references more often than one block, so it stays well below the largest.
    """
    most = max([_FEW_ELEMENTS, *(block.elements // 2 for block in blocks)])
    kinds = [block.kind if share_graphs else block for block in blocks]
    counts, turns = Counter(kinds), Counter[Hashable]()
    filling: dict[tuple[int, int], list[Block]] = {}
    for block, kind in zip(blocks, kinds, strict=True):
        turns[kind] += 1
        group = filling.setdefault((counts[kind], turns[kind]), [])
        if group and sum(each.elements for each in (*group, block)) > most:
            yield group.copy()
            group.clear()
        group.append(block)
    yield from filling.values()


class _SideBySide(nn.ModuleList):
    def forward(self, *calls: tuple[Any, Any]) -> list[Any]:
        return [self[at](*args, **kwargs) for at, (args, kwargs) in enumerate(calls)]


def as_one(blocks: Sequence[Block]) -> Block:
    """Each still gets its own inputs."""
    calls = tuple((block.inputs.args, block.inputs.kwargs) for block in blocks)
    return Block("", _SideBySide(block.module for block in blocks), Inputs(calls, {}))
