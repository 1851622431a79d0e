"""Backends that are wrong on purpose, to prove that the gate notices.

Each works with ``--backend tools/planted/faults.py:NAME``.
"""

from __future__ import annotations

import operator
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from compilegate_runner.failures import failing_as
from compilegate_runner.nests import leaves
from compilegate_runner.records import Status
from compilegate_runner.tensors import same_bits

Rewrite = Callable[[Tensor], Tensor]
_ADDITIONS = (operator.add, operator.iadd, torch.add, "add", "add_")
_ACTIVATIONS = frozenset(
    ["relu", "relu6", "leaky_relu", "hardtanh", "hardswish", "gelu", "silu", "selu", "tanh"]
)


@dataclass(frozen=True)
class Fault:
    """A backend that runs the captured graph with one kind of damage."""

    output: Rewrite | None = None
    operation: str = ""
    gradient: Rewrite | None = None
    every_gradient: bool = False
    before: Callable[[], object] | None = None

    def __call__(self, graph: fx.GraphModule, example_inputs: Any) -> Callable[..., Any]:
        return lambda *args: self.run(graph, args)

    def run(self, graph: fx.GraphModule, args: tuple[Any, ...]) -> Any:
        if self.before:
            self.before()
        with _injecting():
            if self.gradient:
                args = self._hook_gradients(args, self.gradient)
            saboteur = _Saboteur(graph, self.operation) if self.operation else None
        results = saboteur.run(*args) if saboteur else graph(*args)
        if self.output is None:
            return results
        with _injecting():
            return [self.output(each) if _is_float(each) else each for each in results]

    def _hook_gradients(self, args: tuple[Any, ...], rewrite: Rewrite) -> tuple[Any, ...]:
        trainable = [i for i, arg in enumerate(args) if _is_float(arg) and arg.requires_grad]
        weights = [i for i in trainable if args[i].is_leaf and args[i].dim() > 1] or trainable
        middle = len(weights) // 2
        hooked = list(args)
        for index in weights if self.every_gradient else weights[middle : middle + 1]:
            hooked[index] = args[index].view_as(args[index])
            if rewrite is Tensor.detach:
                hooked[index] = args[index].detach()
            elif hooked[index].requires_grad:
                hooked[index].register_hook(_injecting()(rewrite))
        return tuple(hooked)


@dataclass
class Switchboard:
    """A backend whose fault can be changed between calls, so that a model is traced only once."""

    fault: Fault = field(default_factory=Fault)

    def __call__(self, graph: fx.GraphModule, example_inputs: Any) -> Callable[..., Any]:
        return lambda *args: self.fault.run(graph, args)


class _Saboteur(fx.Interpreter):
    """Drops or replaces the middle one of a graph's additions or activations."""

    def __init__(self, graph: fx.GraphModule, operation: str) -> None:
        super().__init__(graph)
        calls = [node for node in graph.graph.nodes if _keeps_shape(node)]
        additions = [each for each in calls if each.target in _ADDITIONS and _joins_two(each)]
        activations = [each for each in calls if _name(each) in _ACTIVATIONS]
        preferred = (additions or activations) if operation == "drop" else activations
        candidates = preferred or calls
        self._victim = candidates[len(candidates) // 2] if candidates else None
        self._operation = operation

    def run_node(self, n: fx.Node) -> Any:
        if n is not self._victim:
            return super().run_node(n)
        with _injecting():
            first = self.fetch_args_kwargs_from_env(n)[0][0]
            changed = first.clone() if self._operation == "drop" else functional.softplus(first)
            return changed.to(n.meta["example_value"].dtype)


def _injecting() -> Any:
    """An exception while planting a fault is ours, and must not pass for the fault being caught."""
    return failing_as(Status.INFRA_ERROR)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).rstrip("_")


def _example(node: Any) -> Tensor | None:
    value = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    return value if _is_float(value) else None


def _keeps_shape(node: fx.Node) -> bool:
    if not (node.op.startswith("call") and node.args and node.users):
        return False
    result, first = _example(node), _example(node.args[0])
    return result is not None and first is not None and result.shape == first.shape


def _joins_two(node: fx.Node) -> bool:
    shapes = [
        each.shape for _, each in leaves(list(map(_example, node.args)), "") if _is_float(each)
    ]
    return len(shapes) == 2 and shapes[0] == shapes[1]


def _overwrite(part: Callable[[Tensor], Tensor], value: float) -> Rewrite:
    def rewrite(tensor: Tensor) -> Tensor:
        chosen = torch.zeros(tensor.shape, dtype=torch.bool, device=tensor.device)
        part(torch.atleast_2d(chosen)).fill_(True)
        return tensor.clone().masked_fill_(chosen, value)

    return rewrite


def _lose_strongest_row(gradient: Tensor) -> Tensor:
    if gradient.is_sparse:
        return _lose_strongest_row(gradient.to_dense()).to_sparse(gradient.sparse_dim())
    rows = gradient.reshape(len(gradient), -1).clone()
    rows[rows.float().norm(dim=1).argmax()] = 0
    return rows.view(gradient.shape)


def scaled_by(error: float) -> Fault:
    return Fault(output=lambda tensor: tensor * (1 + error))


def one_layer_scaled(weight: Tensor, error: float) -> Callable[..., Any]:
    """A backend that scales the result of whichever op is given a weight with these values."""

    class Scaling(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            result = super().run_node(n)
            given = (self.env[each] for each in n.all_input_nodes if not each.all_input_nodes)
            hit = n.op.startswith("call") and any(same_bits(each, weight) for each in given)
            return result * (1 + error) if hit else result

    return lambda graph, example_inputs: Scaling(graph, garbage_collect_values=False).run


def compilation_disabled(graph: fx.GraphModule, example_inputs: Any) -> Any:
    """Makes dynamo give up on each frame and run it eagerly, as a swallowed error would."""
    torch._dynamo.config.suppress_errors = True
    raise RuntimeError("compilation is disabled on purpose")


def stale_inputs(graph: fx.GraphModule, example_inputs: Any) -> Callable[..., Any]:
    """Goes on reading the first call's inputs, like a CUDA graph that is not given the new ones."""
    first: list[Any] = []

    def run(*args: Any) -> Any:
        first[:] = first or args
        return graph(*first)

    return run


output_off_1_percent = scaled_by(0.01)
op_dropped = Fault(operation="drop")
op_replaced = Fault(operation="replace")
tail_lost = Fault(output=_overwrite(lambda each: each[..., -1], 0.0))
one_nan = Fault(output=_overwrite(lambda each: each.view(-1)[-1], float("nan")))
gradients_zeroed = Fault(gradient=torch.zeros_like, every_gradient=True)
one_gradient_zeroed = Fault(gradient=torch.zeros_like)
one_gradient_doubled = Fault(gradient=lambda gradient: gradient * 2)
one_gradient_lost = Fault(gradient=Tensor.detach)
one_gradient_row_lost = Fault(gradient=_lose_strongest_row)
abort = Fault(before=os.abort)
exit_0 = Fault(before=lambda: os._exit(0))
hang = Fault(before=lambda: time.sleep(86_400))
