"""Running a model for a few steps and recording everything that it produced or changed."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .. import devices
from ..models.subject import Inputs, Subject, member_of
from ..protocol import OWN_DTYPES, SEED, Model, Settings
from ..tensors import leaves, map_tensors, same_bits, through_storage, unbacked_zeros
from .batches import dims_to_mark, one_sample_more, other_values
from .layouts import layouts_of
from .observation import Key, Observation

Call = Callable[[Any, Inputs], Any]
Change = Callable[[Tensor], Tensor]


def call_eagerly(module: nn.Module, inputs: Inputs) -> Any:
    return module(*inputs.args, **inputs.kwargs)


def backward_of(call: Call) -> AbstractContextManager[object]:
    """A compiled call may want the backward passes that follow it to be compiled too."""
    context: AbstractContextManager[object] = getattr(call, "compiling_backward", nullcontext)()
    return context


class Trial:
    """One model and the batches that every run of it is given. The subject is never run itself."""

    def __init__(self, subject: Subject, model: Model, settings: Settings) -> None:
        self.subject = subject
        self.model = model
        self.settings = settings
        marks = settings.dynamic in ("batch", "all") and subject.inputs.tensors()
        self.dynamic_dims = dims_to_mark(subject, model) if marks else {}
        self.batches: list[Inputs] = []
        for example in subject.examples:
            other = replace(other_values(example), made="other values")
            self.batches += [(example, other)[step % 2] for step in range(settings.iterations)]
        if self.dynamic_dims:
            larger = one_sample_more(subject.inputs, self.dynamic_dims)
            self.batches.append(replace(larger, made="larger"))
        self.running = subject.inputs
        self.differentiates = settings.training
        self.notes_layouts = False
        self.roundings = 1.0  # how far the nudged references move each value

    def of(self, batches: Iterable[Inputs], subject: Subject | None = None) -> Trial:
        """The same, with other batches."""
        trial = copy.copy(self)
        trial.batches, trial.subject = list(batches), subject or self.subject
        return trial

    def keep_first_values(self) -> None:
        for index, batch in enumerate(self.batches):
            if batch.made == "other values":
                self.batches[index] = self.batches[index - 1]

    @property
    def precision(self) -> torch.dtype:
        """The narrowest type that the arithmetic uses; of a model's own types, the widest."""
        if self.settings.dtype == OWN_DTYPES:
            types = self.subject.float_types() or {torch.float32}
            return min(types, key=lambda dtype: torch.finfo(dtype).eps)
        if self.settings.dtype != "amp":
            dtype: torch.dtype = getattr(torch, self.settings.dtype)
            return dtype
        one = torch.ones(1, 1, device=self.settings.device)
        with self.context():
            return (one @ one).dtype

    def context(self, autocast: bool = True) -> AbstractContextManager[object]:
        """The gradient mode and autocast of a forward pass."""
        stack = ExitStack()
        stack.enter_context(torch.set_grad_enabled(self.settings.training or self.model.needs_grad))
        stack.enter_context(self.autocast(autocast))
        return stack

    def autocast(self, wanted: bool) -> AbstractContextManager[object]:
        if not wanted or self.settings.dtype != "amp":
            return nullcontext()
        dtype = getattr(torch, self.settings.amp_dtype) if self.settings.amp_dtype else None
        return torch.autocast(torch.device(self.settings.device).type, dtype)

    def fresh_module(self, change: Change = torch.clone) -> nn.Module:
        module = self.subject.module
        memo: dict[int, Any] = {
            id(parameter): nn.Parameter(change(parameter.detach()), parameter.requires_grad)
            for parameter in module.parameters()
            if type(parameter) is nn.Parameter
        }
        for parameter in (each for each in module.parameters() if id(each) in memo):
            vars(memo[id(parameter)]).update(vars(parameter))  # libraries hang their marks there
        memo.update({id(buffer): change(buffer.detach()) for buffer in module.buffers()})
        for tensor in _attributes(module).values():
            if id(tensor) not in memo and (zeros := unbacked_zeros(tensor)) is not None:
                memo[id(tensor)] = zeros
        return copy.deepcopy(module, memo)

    @torch.no_grad()
    def restore(self, module: nn.Module) -> None:
        """Undo a run's changes to a copy in place, so that compiled code still accepts it."""
        initial = self.initial_state()
        for name, tensor in module_state(module).items():
            if name in initial and tensor.shape == initial[name].shape:
                tensor.copy_(initial[name])
            elif name in initial:
                tensor.data = initial[name].clone()
        module.zero_grad(set_to_none=True)

    def fresh_inputs(self, batch: Inputs, change: Change = torch.clone) -> Inputs:
        inputs: Inputs = map_tensors(batch, through_storage(change))
        tensors = inputs.tensors()
        for name, dim in self.dynamic_dims.items():
            if name in tensors and dim < tensors[name].dim():  # another case may lack it
                torch._dynamo.maybe_mark_dynamic(tensors[name], dim)
        return inputs

    def observe(
        self,
        call: Call = call_eagerly,
        module: nn.Module | None = None,
        *,
        change: Change = torch.clone,
        autocast: bool = True,
        watch: Collection[Key] | None = None,
    ) -> Observation:
        """Run every batch. ``watch`` names the state to keep; by default, all that changed.

        That state is not copied: it changes again if ``module`` is run again.
        """
        module = self.fresh_module(change) if module is None else module
        seen, state = Observation(), {}
        with devices.watching_random_numbers(self.settings.device) as drew, backward_of(call):
            for step, batch in enumerate(self.batches, start=1):
                self.running = batch
                inputs = self.fresh_inputs(batch, change)
                self._step(call, module, inputs, seen, step, autocast)
                state.update(_named("state", "input ", inputs.tensors(), step))
        seen.state = self.changed({**state, **module_state(module)}, watch)
        seen.drew_random_numbers = drew()
        return seen

    def changed(
        self, state: Mapping[Key, Tensor], watch: Collection[Key] | None
    ) -> dict[Key, Tensor]:
        if watch is None:
            initial = self.initial_state()
            watch = [key for key in state if not same_bits(state[key], initial.get(key))]
        return {key: state[key].detach() for key in watch if key in state}

    def initial_state(self) -> dict[Key, Tensor]:
        state = module_state(self.subject.module)
        for step, batch in enumerate(self.batches, start=1):
            state.update(_named("state", "input ", batch.tensors(), step))
        return state

    def loss(self, output: Any) -> Tensor | None:
        """The user's loss, or a seeded random projection: unlike a mean, it reaches everything."""
        if self.subject.loss is not None:
            return self.subject.loss(output)
        terms = [
            _project(leaf, index)
            for index, (_, leaf) in enumerate(leaves(output, ""))
            if isinstance(leaf, Tensor) and leaf.requires_grad and leaf.numel()
        ]
        return torch.stack(terms).sum() if terms else None

    def _step(
        self,
        call: Call,
        module: nn.Module,
        inputs: Inputs,
        seen: Observation,
        step: int,
        autocast: bool,
    ) -> None:
        given = list(inputs.tensors().values())
        versions = {id(each): each._version for each in given}
        with self.context(autocast):
            output = call(member_of(module, inputs), inputs)
        parts = seen.keep_outputs(output, "output", step)
        for key, leaf in parts.items():
            if id(leaf) in versions and leaf._version == versions[id(leaf)]:
                seen.passed_through.add(key)
        if self.notes_layouts:
            others = {**_named("state", "input ", inputs.tensors()), **module_state(module)}
            seen.layouts.update(layouts_of(parts, others))
        loss = self.loss(output) if self.settings.training else None
        if loss is None:
            return
        seen.losses[Key("loss", "loss", step)] = loss.detach().clone()
        owners = _gradient_owners(module, inputs, step)
        if self.model.origin == "user":
            seen.unowned_weights = len(_weights_behind(output) - set(map(id, owners.values())))
            if seen.unowned_weights:  # they are not our copies, so they must be left alone
                return
        loss.backward()
        for name, gradient in _take_gradients(owners):
            # Summed over the steps: one copy is kept, and a fault in any step still shows.
            if name in seen.gradients:
                seen.gradients[name] += gradient
            else:
                seen.gradients[name] = gradient.clone()


def _project(output: Tensor, index: int) -> Tensor:
    values = (torch.view_as_real(output) if output.is_complex() else output).flatten()
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    generator = torch.Generator(values.device).manual_seed(SEED + index)
    direction = torch.randn(len(values), generator=generator, device=values.device)
    return (values.nan_to_num(0, 0, 0) * direction).sum() / math.sqrt(len(values))


def _gradient_owners(module: nn.Module, inputs: Inputs, step: int) -> dict[Key, Tensor]:
    return {
        **_named(
            "gradient", "gradient of ", {**dict(module.named_parameters()), **_attributes(module)}
        ),
        **_named("gradient", "gradient of input ", inputs.tensors(), step),
    }


def _weights_behind(output: Any) -> set[int]:
    """The ids of the parameters that a backward pass from this output would reach."""
    waiting = [getattr(leaf, "grad_fn", None) for _, leaf in leaves(output, "")]
    nodes = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    reached = (getattr(node, "variable", None) for node in nodes)
    return {id(each) for each in reached if isinstance(each, nn.Parameter)}


def _take_gradients(owners: Mapping[Key, Tensor]) -> Iterator[tuple[Key, Tensor]]:
    for name, owner in owners.items():
        if owner.is_leaf and owner.grad is not None:
            yield name, owner.grad.detach().to_dense()
            owner.grad = None


def _attributes(module: nn.Module) -> dict[str, Tensor]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, owner in module.named_modules()
        for name, value in vars(owner).items()
        if type(value) is Tensor
    }


def module_state(module: nn.Module) -> dict[Key, Tensor]:
    return {
        **_named("state", "attribute ", _attributes(module)),
        **_named("state", "buffer ", dict(module.named_buffers())),
        **_named("state", "parameter ", dict(module.named_parameters())),
    }


def _named(
    kind: str, prefix: str, tensors: Mapping[str, Tensor], step: int | None = None
) -> dict[Key, Tensor]:
    return {Key(kind, prefix + name, step): tensor for name, tensor in tensors.items()}
