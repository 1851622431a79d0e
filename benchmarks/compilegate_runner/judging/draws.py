"""Making Inductor give each random op the numbers that eager gives it, as torch 2.14 does itself.

An older one may swap two draws, or draw a mask in another layout. Either is right, but the result
can then be compared with no run of eager's.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any
from unittest import mock

import torch
import torch._inductor.config


@contextmanager
def drawing_as_eager_does() -> Iterator[None]:
    if not ("2.6" <= torch.__version__ < "2.14" and torch._inductor.config.fallback_random):
        yield
        return
    dependencies, lowering, post_grad, scheduler = (
        importlib.import_module(f"torch._inductor.{name}")
        for name in ("dependencies", "lowering", "fx_passes.post_grad", "scheduler")
    )
    reorder, compute = post_grad.reorder_for_locality, scheduler.Scheduler.compute_dependencies

    def reorder_for_locality(graph: torch.fx.Graph) -> None:
        if sum(_draws(node.target) for node in graph.nodes) < 2:
            reorder(graph)

    def compute_dependencies(schedule: Any) -> None:
        compute(schedule)
        draws = [step for step in schedule.nodes if _draws(getattr(step.node, "op_overload", None))]
        for earlier, later in pairwise(draws):
            later.add_fake_dep(dependencies.WeakDep(earlier.node.get_name(), later.node.get_name()))

    dropout = torch.ops.aten.native_dropout.default
    with ExitStack() as stack:
        usual = lowering.maybe_layout_constraints(dropout)
        stack.callback(lowering.add_layout_constraint, dropout, usual)
        lowering.add_layout_constraint(dropout, lowering.constrain_to_fx_strides)
        for owner, own in (
            (post_grad, reorder_for_locality),
            (scheduler.Scheduler, compute_dependencies),
        ):
            stack.enter_context(mock.patch.object(owner, own.__name__, own))
        yield


def _draws(op: object) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
