"""Running a model for a few steps and recording everything that it produced or changed."""

from __future__ import annotations

import contextvars
import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import devices
from ..models.subject import Inputs, Subject, member_of
from ..models.weights import enliven, has_dead_weights, switch_dropout
from ..nests import map_tensors, tensors_in
from ..protocol import OWN_DTYPES, Model, Settings
from ..state.lending import Loan, State
from ..state.reach import OPTIMIZER
from ..tensors import Change, dense, is_wrapper, same_bits, through_storage
from .backward import noting_norms
from .batches import Way, dims_to_mark, enlarged, other_values
from .draws import drawing_as_eager_does
from .eager import Call, Eager
from .layouts import layouts_of
from .loss import terms_of, weights_behind
from .observation import Key, Observation

Watch = Collection[Key] | None
ENLIVENED = "with random values for the weights that start at zero"
# An exported program is no longer the module, and a package even has weights of its own.
_CHANGED_BY_EXPORTS = {"export": ("input", "parameter", "buffer"), "aot_inductor": ("input",)}


class Trial:
    """One model and the batches that every run of it is given. No run leaves a trace on it."""

    def __init__(
        self,
        subject: Subject,
        model: Model,
        settings: Settings,
        *,
        varies: bool = True,
        enlivened: bool = False,
    ) -> None:
        self.subject = subject
        self.model = model
        self.settings = settings
        self.state = State.of(subject)
        marks = settings.dynamic in ("batch", "all") and subject.inputs.tensors()
        self.dynamic_dims = dims_to_mark(subject, model) if marks else {}
        self.doubles_batch = False  # since eager refuses one sample more
        self.batches: list[Inputs] = []
        self.vary(other_values if varies else None)
        self.running, self.step = subject.inputs, 0  # the batch of the latest call
        self.needs_gradients = settings.training  # without which the check is blind
        self.steps_itself = False  # its calls run their own backward pass, and allow no other
        # Each call gets inputs that are no leaves, and so may be changed in place.
        self.derives_inputs = not all(t.is_leaf for t in subject.inputs.tensors().values())
        self.notes_layouts = False
        self.scored: tuple[Key, ...] = ()  # the tensors in our own loss of the latest call
        self.unscored: frozenset[Key] = frozenset()  # those for which eager has no gradient
        self.only: tuple[Key, ...] = ()  # the terms of our own loss, if it is not to have all
        self.enlivened = enlivened  # in every run, its constant weights get random values
        self.undefined: Mapping[Key, Tensor] = {}  # masks of the elements that mean nothing
        self.seconds = 0.0  # of its first eager run
        self.has_dropout = False
        self.draws = False  # random numbers, in some run so far
        self.cast: Change | None = None  # of the weights and inputs, in every run
        self.roundings = 1.0  # in 16 bits, how much rounding there is, beside a whole model's
        self.loss_scale = 0  # if any, by which the gradients are then too large

    def vary(self, way: Way | None) -> None:
        """Every second step gets the values that ``way`` makes, or else the example's own."""
        self.batches = []
        for example in self.subject.examples:
            pair = (example, replace(way(example), made="other values") if way else example)
            self.batches += [pair[step % 2] for step in range(self.settings.iterations)]
        if self.dynamic_dims:
            self.batches.append(self.larger_batch())

    def larger_batch(self) -> Inputs:
        larger = enlarged(self.subject.inputs, self.dynamic_dims, doubled=self.doubles_batch)
        return replace(larger, made="larger")

    def of(self, batches: Iterable[Inputs], subject: Subject | None = None) -> Trial:
        """The same, with other batches. ``subject`` must have the same module."""
        trial = copy.copy(self)
        trial.batches, trial.subject = list(batches), subject or self.subject
        return trial

    def cast_to(self, cast: Change, **settings: Any) -> Trial:
        trial = self.of(self.batches)
        trial.cast, trial.settings = cast, replace(self.settings, **settings)
        return trial

    @property
    def precision(self) -> torch.dtype:
        """The narrowest type that the arithmetic is known to use."""
        if self.settings.dtype == OWN_DTYPES:
            types = self.subject.float_types() or {torch.float32}
            return max(types, key=lambda dtype: torch.finfo(dtype).eps)
        if self.settings.dtype != "amp":
            dtype: torch.dtype = getattr(torch, self.settings.dtype)
            return dtype
        one = torch.ones(1, 1, device=self.settings.device, dtype=torch.float32)
        with self.context():
            return (one @ one).dtype

    def context(self, autocast: bool = True) -> AbstractContextManager[object]:
        """The gradient mode and autocast of a forward pass."""
        stack = ExitStack()
        if self.settings.grad_mode == "inference_mode":
            stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.set_grad_enabled(self.settings.training or self.model.needs_grad))
        stack.enter_context(self.autocast(autocast))
        return stack

    def autocast(self, wanted: bool) -> AbstractContextManager[object]:
        if not wanted or self.settings.dtype != "amp":
            return nullcontext()
        dtype = getattr(torch, self.settings.amp_dtype) if self.settings.amp_dtype else None
        return torch.autocast(torch.device(self.settings.device).type, dtype)

    @contextmanager
    def lent(self, change: Change = torch.clone, *, watching: bool = False) -> Iterator[Loan]:
        """The model in its mode, and with copies of its tensors, until the block ends."""
        with ExitStack() as loans:
            if self.enlivened:
                loans.enter_context(self.state.lent(torch.clone))
                for module in self.state.modules():
                    enliven(module)
            loan = loans.enter_context(self.state.lent(self._after_cast(change), watching=watching))
            self._set_mode()
            yield loan

    def can_be_enlivened(self) -> bool:
        return not self.enlivened and any(map(has_dead_weights, self.state.modules()))

    def tensors(self) -> dict[Key, Tensor]:
        """All that the model can reach."""
        named = self.state.tensors().items()
        return {Key("state", path, holder=holder): tensor for (holder, path), tensor in named}

    def fresh_inputs(self, batch: Inputs, change: Change = torch.clone) -> Inputs:
        inputs: Inputs = map_tensors(batch, through_storage(self._after_cast(change)))
        tensors = inputs.tensors()
        for name, dim in self.dynamic_dims.items():
            if name in tensors and dim < tensors[name].dim():  # another case may lack it
                torch._dynamo.maybe_mark_dynamic(tensors[name], dim)
        return inputs

    def call_eagerly(self, module: Any, batch: Inputs) -> None:
        """One forward pass of the model, or of a part of it, while it is lent."""
        inputs = self.fresh_inputs(batch)
        with (eager := Eager()).running(), self.context():
            eager(module, inputs)

    def observe(
        self,
        call: Call | None = None,
        *,
        change: Change = torch.clone,
        autocast: bool = True,
        watch: Watch = None,
    ) -> Observation:
        """Run every batch, by default in eager. ``watch`` names the only state to keep."""
        # A context variable that has once been set cannot be taken back in any other way.
        context = contextvars.copy_context()
        return context.run(self._observe, call or Eager(), change, autocast, watch)

    def _observe(self, call: Call, change: Change, autocast: bool, watch: Watch) -> Observation:
        seen = Observation()
        before = self.tensors()
        leaves = [key for key, tensor in before.items() if tensor.is_leaf]
        with (
            self.lent(change, watching=isinstance(call, Eager) and watch is None) as loan,
            devices.watching_random_numbers(self.settings.device) as drew,
        ):
            in_step = self.draws and not isinstance(call, Eager)
            with call.running(), drawing_as_eager_does() if in_step else nullcontext():
                made = self.make_calls(call, seen, change, autocast)
            seen.drew_random_numbers = drew()
            self.draws |= seen.drew_random_numbers
            state = self.tensors()
            seen.keeps_a_graph = any(not state[key].is_leaf for key in leaves if key in state)
            met = {key: tensor for key, tensor in state.items() if id(tensor) in loan.originals}
            for key, tensor in {**met, **before}.items():
                seen.initial[key] = loan.originals.get(id(tensor), tensor)
            self._keep_state(seen, {**made, **state}, loan, watch)
        seen.blank_out(self.undefined)
        return seen

    def _loss(self, output: Any, kept: Mapping[Key, Tensor], seen: Observation) -> Tensor | None:
        if self.subject.loss is not None:
            return self.subject.loss(output)
        terms = terms_of(output, kept)
        usable = tuple(key for key in terms if key not in self.unscored)
        seen.terms = seen.terms or usable
        # A model that asks whether it is compiled may keep something on one side only.
        usual = [key for key in usable if key not in kept or not self.state.asks_if_compiling]
        self.scored = tuple(key for key in self.only or usual if key in usable)
        return torch.stack([terms[key] for key in self.scored]).sum() if self.scored else None

    def _held(self, inputs: Inputs) -> dict[Key, Tensor]:
        return {**of_inputs(inputs, None), **self.tensors()}

    def _kept_since(self, start: int, inputs: Inputs) -> dict[Key, Tensor]:
        """What the call has computed and left elsewhere, such as the balancing loss of a router.

        Later calls may add to it, and a backward pass can go through this one's graph only once.
        """
        if self.model.origin != "user" or self.step > 1:
            return {}
        return {
            key: tensor
            for key, tensor in self._held(inputs).items()
            if tensor.grad_fn and tensor.grad_fn._sequence_nr() >= start
        }

    def _after_cast(self, change: Change) -> Change:
        cast = self.cast
        return (lambda tensor: change(cast(tensor))) if cast else change

    def _set_mode(self) -> None:
        subject = self.subject
        for module in self.state.modules():
            if subject.training is not None:
                module.train(subject.training)
            self.has_dropout |= switch_dropout(module, subject.dropout, subject.usual_dropout)

    def make_calls(
        self, call: Call, seen: Observation, change: Change = torch.clone, autocast: bool = True
    ) -> dict[Key, Tensor]:
        """Gives the inputs as the calls left them."""
        made, owners = {}, self.tensors() if self.settings.training else {}
        for step, batch in enumerate(self.batches, start=1):
            self.running, self.step = batch, step
            inputs = self._step(call, self.fresh_inputs(batch, change), seen, owners, autocast)
            made.update(of_inputs(inputs, step))
            seen.initial.update(of_inputs(batch, step))
        # What the calls' own backward passes have left, or what they did to it, as clipping does.
        if self.settings.training or self.model.origin == "user":
            self.state.drop_old_gradients()
            _take_gradients({**self.tensors(), **made}, seen)
        return made

    def _step(
        self,
        call: Call,
        inputs: Inputs,
        seen: Observation,
        owners: dict[Key, Tensor],
        autocast: bool,
    ) -> Inputs:
        step, given = self.step, of_inputs(inputs, self.step)
        if self.derives_inputs and self.settings.training:
            with torch.enable_grad():
                inputs = map_tensors(inputs, lambda t: t.clone() if t.requires_grad else t)
        tensors = inputs.tensors()  # held, or an output could get the id of a number's tensor
        versions = {id(tensor): tensor._version for tensor in tensors.values()}
        start, self.scored = torch._C._autograd._get_sequence_nr(), ()
        may_step = self.settings.training and self.model.origin == "user"
        noting = noting_norms(seen, owners.values) if may_step else nullcontext()
        before = self._held(inputs) if self.only else {}
        with self.context(autocast), noting:
            output = call(member_of(self.subject.module, inputs), inputs)
        if self.only:
            held = self._held(inputs).items()
            seen.stored |= {key for key, tensor in held if tensor is not before.get(key)}
        parts = seen.keep_outputs(output, "output", step)
        for key, leaf in parts.items():
            if id(leaf) in versions and leaf._version == versions[id(leaf)]:
                seen.passed_through.add(key)
        if self.notes_layouts:
            seen.layouts.update(layouts_of(parts, self._held(inputs)))
        if not self.settings.training or self.steps_itself:
            return inputs
        kept = self._kept_since(start, inputs)
        loss = self._loss(output, kept, seen)
        if loss is None or not loss.requires_grad:
            return inputs
        seen.losses[Key("loss", "loss", step)] = loss.detach().clone()
        if self.model.origin == "user":
            behind = weights_behind([*tensors_in(output).values(), *kept.values()])
            behind -= set(map(id, given.values()))
            if behind - set(map(id, owners.values())):  # the call has made them, or first met them
                owners.update(self.tensors())
            seen.unowned_weights = len(behind - set(map(id, owners.values())))
            if seen.unowned_weights:  # they were not lent to us, so they must be left alone
                return inputs
        self.state.drop_old_gradients()
        loss.backward(torch.full_like(loss, self.loss_scale) if self.loss_scale else None)
        _take_gradients({**owners, **given}, seen)
        return inputs

    def _keep_state(
        self, seen: Observation, state: Mapping[Key, Tensor], loan: Loan, watch: Watch
    ) -> None:
        if self.cast:
            seen.initial = {key: self.cast(tensor) for key, tensor in seen.initial.items()}
        holders = _CHANGED_BY_EXPORTS.get(self.settings.backend)
        for key, tensor in state.items():
            if holders and key.holder not in holders:
                continue
            if tensor.is_meta or (is_wrapper(tensor) and key.holder != "input"):
                continue
            trained = _trained(key, tensor)
            if watch is None:
                wanted = not same_bits(tensor, seen.initial.get(key))
            else:
                wanted = (trained or key) in watch
            if trained and key in seen.initial:
                seen.initial[trained] = seen.initial[key]
            if wanted:
                # A CUDA graph writes over its outputs, and a compiled optimizer moves its counters.
                own = key.holder == "input" or id(tensor) in loan.originals
                kept = (
                    dense(tensor)
                    if is_wrapper(tensor) and not tensor.is_nested
                    else tensor.detach()
                )
                kept = kept if own else kept.clone()
                kept = kept.cpu() if key.holder.startswith(OPTIMIZER) and not kept.dim() else kept
                (seen.gradients if trained else seen.state)[trained or key] = kept


def _trained(key: Key, tensor: Tensor) -> Key | None:
    """Weights and each of an optimizer's entries are kinds of their own, with their own scales."""
    if key.holder != "input" and tensor.is_leaf and tensor.requires_grad:
        return key._replace(kind="weight")
    return key._replace(kind=key.holder) if key.holder.startswith(OPTIMIZER) else None


def of_inputs(inputs: Inputs, step: int | None) -> dict[Key, Tensor]:
    return {Key("state", path, step, "input"): tensor for path, tensor in inputs.tensors().items()}


def _take_gradients(owners: Mapping[Key, Tensor], seen: Observation) -> None:
    """Summed over the steps: one copy is kept, and a fault in any step still shows."""
    for key, owner in owners.items():
        if owner.is_leaf and owner.grad is not None:
            name, gradient = key._replace(kind="gradient"), dense(owner.grad)
            if name in seen.gradients:
                seen.gradients[name] += gradient
            else:
                seen.gradients[name] = gradient.clone()
            owner.grad = None
