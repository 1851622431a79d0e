"""A trial whose calls are made by the user's own script: generation, say, or an optimizer loop."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree as pytree

from ..models.subject import Inputs
from ..nests import leaves
from ..tensors import Change, dense, is_real, same_bits
from .backward import noting_norms
from .eager import Call
from .observation import Key, Observation
from .trial import Trial, of_inputs
from .variations import to_fp64


class ScriptTrial(Trial):
    """Only the model's ``forward`` is compiled, so the script's own graph breaks cost nothing."""

    def __init__(self, example: Trial) -> None:
        """The script gets the model in the mode that its author left it in."""
        subject = replace(example.subject, training=example.subject.training or None, dropout=None)
        super().__init__(subject, example.model, example.settings)
        self.batches, self.dynamic_dims, self.needs_gradients = [], {}, False

    def make_calls(
        self, call: Call, seen: Observation, change: Change = torch.clone, autocast: bool = True
    ) -> dict[Key, Tensor]:
        assert self.subject.script is not None
        module, settings, calls = self.subject.module, self.settings, 0
        forward, optimizers = module.forward, _Optimizers(self, seen)
        before: dict[Key, Tensor] = {}
        narrowed = settings.dtype in ("bfloat16", "float16")
        dtype = torch.float64 if change is to_fp64 else self.precision if narrowed else None

        def cast(tensor: Tensor) -> Tensor:
            return tensor.to(settings.device, dtype if is_real(tensor) else None)

        # The model may be inside a compiled region of its own, which must see nothing of ours.
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def given(args: Any, kwargs: Any) -> Inputs:
            nonlocal calls, before
            calls += 1
            optimizers.note_inputs(of_inputs(Inputs(args, kwargs), calls))
            if any(map(_needs_cast(settings.device, dtype), pytree.tree_leaves((args, kwargs)))):
                args, kwargs = pytree.tree_map_only(Tensor, cast, (args, kwargs))
            inputs = Inputs(args, kwargs)
            before = {key: t.detach().clone() for key, t in of_inputs(inputs, calls).items()}
            return inputs

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def keep(output: Any, inputs: Inputs) -> None:
            seen.keep_outputs(output, "output", calls)
            for key, tensor in of_inputs(inputs, calls).items():
                if not same_bits(tensor, before.get(key)):
                    seen.state[key] = tensor.detach().clone()
                    seen.initial.update({key: before[key]} if key in before else {})

        def recorded(*args: Any, **kwargs: Any) -> Any:
            inputs = given(args, kwargs)
            with torch.compiler.disable(self.autocast)(autocast):
                output = call(forward, inputs)
            keep(output, inputs)
            return output

        torch._dynamo.eval_frame.skip_code(recorded.__code__)
        module.forward = functools.wraps(forward, updated=())(recorded)  # for its signature
        with (
            register_optimizer_step_pre_hook(torch.compiler.disable(optimizers.before_step)),
            noting_norms(seen, lambda: optimizers.weights().values()),
            torch.inference_mode(settings.grad_mode == "inference_mode"),
            torch.set_grad_enabled(not settings.grad_mode),
        ):
            result = self.subject.script(module)
        module.forward = forward
        seen.keep_outputs(result, "the script's result", None)
        optimizers.finish()
        return {}


def _needs_cast(device: str, dtype: torch.dtype | None) -> Any:
    return lambda value: (
        isinstance(value, Tensor)
        and (
            value.device.type != torch.device(device).type
            or (is_real(value) and dtype not in (None, value.dtype))
        )
    )


class _Optimizers:
    """Notes the gradients that each step is given: Adam's update would hide a wrong scale."""

    def __init__(self, trial: Trial, seen: Observation) -> None:
        self._trial, self._seen = trial, seen
        self._optimizers: dict[torch.optim.Optimizer, None] = {}
        self._inputs: dict[Key, Tensor] = {}
        self._steps = 0

    def note_inputs(self, inputs: Mapping[Key, Tensor]) -> None:
        known = set(map(id, self._inputs.values()))
        for key, tensor in inputs.items():
            if tensor.is_leaf and tensor.requires_grad and id(tensor) not in known:
                self._inputs[key] = tensor

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._steps += 1
        self._optimizers[optimizer] = None
        self._keep_gradients(f"before optimizer step {self._steps}")

    def finish(self) -> None:
        self._keep_gradients("at the end")
        names = {id(weight): key.path for key, weight in self.weights().items()}
        for number, optimizer in enumerate(self._optimizers, start=1):
            owned = [weight for group in optimizer.param_groups for weight in group["params"]]
            for index, weight in enumerate(owned):
                owner = names.get(id(weight), f"parameter {index}")
                for entry, state in optimizer.state.get(weight, {}).items():
                    for path, value in leaves(state, entry):
                        key = Key(
                            f"optimizer's {entry}", owner, None, f"optimizer {number}'s {path} of"
                        )
                        kept = value.detach() if isinstance(value, Tensor) else value
                        self._seen.gradients[key] = kept

    def weights(self) -> dict[Key, Tensor]:
        named = {**self._trial.tensors(), **self._inputs}.items()
        return {key: tensor for key, tensor in named if tensor.is_leaf and tensor.requires_grad}

    def _keep_gradients(self, when: str) -> None:
        for key, weight in self.weights().items():
            gradient = None if weight.grad is None else dense(weight.grad).clone()
            self._seen.gradients[key._replace(kind="gradient", when=when)] = gradient
