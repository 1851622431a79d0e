"""A trial whose calls are made by the user's own script: generation, say, or an optimizer loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree as pytree

from .. import devices
from ..models.subject import Inputs, Subject
from ..protocol import Model, Settings
from ..tensors import dense, leaves
from .observation import Key, Observation
from .trial import Call, Change, Trial, backward_of, call_eagerly, module_state
from .variations import to_fp64


class ScriptTrial(Trial):
    """Only the model's ``forward`` is compiled, so the script's own graph breaks cost nothing."""

    def __init__(self, subject: Subject, model: Model, settings: Settings) -> None:
        super().__init__(subject, model, settings)
        self.batches, self.dynamic_dims, self.differentiates = [], {}, False

    def observe(
        self,
        call: Call = call_eagerly,
        module: nn.Module | None = None,
        *,
        change: Change = torch.clone,
        autocast: bool = True,
        watch: Collection[Key] | None = None,
    ) -> Observation:
        assert self.subject.script is not None
        module = self.fresh_module(change) if module is None else module
        seen, forward, calls = Observation(), module.forward, 0
        narrowed = self.settings.dtype in ("bfloat16", "float16")
        dtype = torch.float64 if change is to_fp64 else self.precision if narrowed else None

        def cast(tensor: Tensor) -> Tensor:
            return tensor.to(self.settings.device, dtype if tensor.is_floating_point() else None)

        @functools.wraps(forward)  # libraries read its signature
        def recorded(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            if any(
                map(_needs_cast(self.settings.device, dtype), pytree.tree_leaves((args, kwargs)))
            ):
                args, kwargs = pytree.tree_map_only(Tensor, cast, (args, kwargs))
            with self.autocast(autocast):
                output = call(forward, Inputs(args, kwargs))
            seen.keep_outputs(output, "output", calls)
            return output

        optimizers = _Optimizers(module, seen)
        module.forward = recorded
        with (
            devices.watching_random_numbers(self.settings.device) as drew,
            register_optimizer_step_pre_hook(optimizers.before_step),
            mock.patch.object(
                torch.autograd, "backward", optimizers.noting(torch.autograd.backward)
            ),
            torch.enable_grad(),
            backward_of(call),
        ):
            result = self.subject.script(module)
        seen.keep_outputs(result, "the script's result", None)
        optimizers.finish()
        state = module_state(module).items()
        # Training makes weights as noisy as the gradients that moved them, and is judged so.
        weights = {key: each for key, each in state if isinstance(each, nn.Parameter)}
        seen.gradients.update(
            {key._replace(kind="weight"): each.detach() for key, each in weights.items()}
        )
        seen.state = self.changed({key: each for key, each in state if key not in weights}, watch)
        seen.drew_random_numbers = drew()
        return seen


def _needs_cast(device: str, dtype: torch.dtype | None) -> Any:
    return lambda value: (
        isinstance(value, Tensor)
        and (
            value.device.type != torch.device(device).type
            or (value.is_floating_point() and dtype not in (None, value.dtype))
        )
    )


class _Optimizers:
    """Notes the gradients that each step is given: Adam's update would hide a wrong scale."""

    def __init__(self, module: nn.Module, seen: Observation) -> None:
        self._module, self._seen = module, seen
        self._optimizers: list[torch.optim.Optimizer] = []
        self._steps = self._passes = 0

    def noting(self, backward: Callable[..., None]) -> Callable[..., None]:
        """Clipping would hide a wrong scale too, so the norm is noted before any can happen."""

        def noted(*args: Any, **kwargs: Any) -> None:
            backward(*args, **kwargs)
            self._passes += 1
            made = (each.grad for each in self._module.parameters() if each.grad is not None)
            norm = math.hypot(*(float(dense(each).double().norm()) for each in made))
            key = Key("norm", f"after backward pass {self._passes}, the norm of all gradients")
            self._seen.gradients[key] = torch.tensor(norm, dtype=torch.float64)

        unseen: Callable[..., None] = torch.compiler.disable(noted)  # a forward may call it
        return unseen

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._steps += 1
        self._optimizers += [] if optimizer in self._optimizers else [optimizer]
        self._keep_gradients(f"before optimizer step {self._steps}, ")

    def finish(self) -> None:
        self._keep_gradients("at the end, ")
        names = {id(each): name for name, each in self._module.named_parameters()}
        for number, optimizer in enumerate(self._optimizers, start=1):
            owned = [each for group in optimizer.param_groups for each in group["params"]]
            for index, parameter in enumerate(owned):
                owner = names.get(id(parameter), f"parameter {index}")
                for entry, state in optimizer.state.get(parameter, {}).items():
                    for path, value in leaves(state, entry):
                        key = Key(f"optimizer's {entry}", f"optimizer {number}'s {path} of {owner}")
                        self._seen.gradients[key] = value

    def _keep_gradients(self, when: str) -> None:
        for name, parameter in self._module.named_parameters():
            gradient = (
                None if parameter.grad is None else parameter.grad.detach().to_dense().clone()
            )
            self._seen.gradients[Key("gradient", f"{when}gradient of {name}")] = gradient
