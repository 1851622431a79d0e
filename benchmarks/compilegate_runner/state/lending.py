"""Lending a model to one run, and taking it back as it was.

A copy of a model would still share its closures, hooks and globals with the original. So the run
gets the model itself. Each tensor's data is swapped for a copy, and each container is put back.
"""

from __future__ import annotations

import copy
import functools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn

from ..models.subject import Subject
from ..nests import HOOKS, as_tensor, holds_tensors, is_actor
from ..tensors import Change, is_wrapper, through_storage
from .holders import Contents, Holder, Names, differences, holders_of
from .reach import Reached, is_ours, is_the_models, shared_names, walk

_MOST_MAPPED_BYTES = 2**24
_ASKS_IF_COMPILING = frozenset(["is_compiling", "is_dynamo_compiling", "is_torchdynamo_compiling"])


class State:
    """``roots`` are a model and what acts on it. Its globals are learnt from watching it run."""

    def __init__(self, roots: Iterable[Reached]) -> None:
        self._roots = list(roots)
        self.shared: list[Names] = []
        self._named: set[tuple[int, str]] = set()
        self._watched: dict[int, CodeType] = {}
        self._loans: list[Loan] = []
        self.asks_if_compiling = False
        self.flags_left_set: list[tuple[Holder, Contents]] = []  # each with what it held before
        self._keeps_flags = True

    @classmethod
    def of(cls, subject: Subject) -> State:
        named = {"": subject.module, "the script": subject.script, "the loss": subject.loss}
        for example in subject.examples:
            named.update({f"input {at}": leaf for at, leaf in example.leaves() if is_actor(leaf)})
        return cls(Reached("attribute", path, value) for path, value in named.items())

    def reached(self) -> Iterator[Reached]:
        seen: dict[int, Any] = {}
        yield from walk(self._roots, seen)
        yield from walk([root for names in self.shared for root in _roots(names)], seen)

    def tensors(self) -> dict[tuple[str, str], Tensor]:
        """By holder and path. A weight comes once, and another tensor wherever it is held."""
        found, weights = {}, set()
        for holder, path, value in self.reached():
            tensor = value if isinstance(value, Tensor) else _array(value)
            if tensor is None or id(tensor) in weights or nn.parameter.is_lazy(tensor):
                continue
            if holder in ("parameter", "buffer") or isinstance(tensor, nn.Parameter):
                weights.add(id(tensor))
            found[holder, path] = tensor
        return found

    def modules(self) -> list[nn.Module]:
        """The outermost ones."""
        every = [value for _, _, value in self.reached() if isinstance(value, nn.Module)]
        inner = {id(child) for module in every for child in module.children()}
        return [module for module in every if id(module) not in inner]

    @contextmanager
    def lent(self, change: Change, *, watching: bool = False) -> Iterator[Loan]:
        """``change`` makes the copy of each tensor. Only an eager run can be watched."""
        with ExitStack() as undo:
            loan = Loan(change)
            self._loans.append(loan)
            undo.callback(self._end_loan)
            loan.borrow(self._roots)
            for names in self.shared:
                loan.borrow(_roots(names), names)
            if watching:
                undo.callback(sys.settrace, sys.gettrace())
                sys.settrace(functools.partial(self._on_call, loan))
            yield loan

    def _end_loan(self) -> None:
        self.flags_left_set += self._loans.pop().end(keep_flags=self._keeps_flags)

    def stop_keeping_flags(self) -> None:
        """For a flag that stands for something of the model's own, which each run takes back."""
        self._keeps_flags = False
        while self.flags_left_set:
            holder, before = self.flags_left_set.pop()
            holder.write(before)

    def drop_old_gradients(self) -> None:
        """Those that the model came with and has not touched, which would dilute the new ones."""
        old = self._loans[-1].gradients
        while old:
            tensor, gradient = old.pop()
            if tensor.grad is gradient and not gradient._version:
                tensor.grad = None

    def _on_call(self, loan: Loan, frame: FrameType, *_: Any) -> None:
        """A function's globals are borrowed just before it first runs."""
        code = frame.f_code
        if id(code) in self._watched:
            return
        wanted = is_the_models(frame)
        if wanted and _is_importing(frame):
            return
        self._watched[id(code)] = code
        if not wanted:
            return
        self.asks_if_compiling |= not _ASKS_IF_COMPILING.isdisjoint(code.co_names)
        for names in shared_names(frame):
            if new := [name for name in names.names if (id(names.owner), name) not in self._named]:
                self._named.update((id(names.owner), name) for name in new)
                self.shared.append(fresh := Names(names.owner, new))
                loan.borrow(_roots(fresh), fresh)


class Loan:
    """One run's use of a model. ``originals`` has the data that each tensor had, by its id."""

    def __init__(self, change: Change) -> None:
        self.originals: dict[int, Tensor] = {}
        self.gradients: list[tuple[Tensor, Tensor]] = []
        self._change = through_storage(change)
        self._seen: dict[int, Any] = {}
        self._stand_ins: dict[int, Any] = {}
        self._held: dict[bool, list[tuple[Holder, Contents]]] = {}
        self._undo: list[Callable[[], object]] = []

    def borrow(self, roots: Iterable[Reached], shared: Names | None = None) -> None:
        held = self._held.setdefault(shared is not None, [])
        holders: list[Holder] = [shared] if shared else []
        for _, _, value in list(walk(roots, self._seen)):
            if not isinstance(value, Tensor) or id(value) not in self.originals:
                holders += holders_of(value)
                self._borrow(value)
        contents = [(holder, holder.read()) for holder in holders]
        held += contents
        for holder, before in contents:
            if any(id(value) in self._stand_ins for _, value in before):
                holder.write([(key, self._stand_ins.get(id(v), v)) for key, v in before])

    def end(self, *, keep_flags: bool) -> list[tuple[Holder, Contents]]:
        """Gives what it has not put back."""
        for undo in self._undo:
            undo()
        left = []
        for is_shared, held in self._held.items():
            changes = [(holder, old, differences(old, holder.read())) for holder, old in held]
            changed = [(holder, old) for holder, old, values in changes if values]
            has_data = any(_is_data(one) for *_, values in changes for one in values)
            if is_shared and keep_flags and not has_data:
                left += changed  # a global that only says "registered" or "warned" must stay true
            else:
                for holder, old in changed:
                    holder.write(old)
        return left

    def _borrow(self, value: Any) -> None:
        if isinstance(value, functools._lru_cache_wrapper):
            _forget_tensors(value)
            self._undo.append(functools.partial(_forget_tensors, value))
        elif isinstance(value, Tensor) and nn.parameter.is_lazy(value):
            lazy: Any = type(value)
            self._stand_ins[id(value)] = lazy(value.requires_grad, value.device, value.dtype)
        elif type(value).__name__ == "memmap" and not _is_array(value):
            self._stand_ins[id(value)] = read_only = value.view()
            read_only.flags.writeable = False
        elif _is_mutable_in_c(value):
            with suppress(TypeError):  # a generator cannot be copied
                self._stand_ins.setdefault(id(value), copy.deepcopy(value))
        elif isinstance(value, Tensor) and (not value.is_leaf or value.is_inference()):
            twin = self._change(value)
            if isinstance(value, nn.Parameter):
                twin = nn.Parameter(twin, value.requires_grad)
            self._stand_ins[id(value)] = twin
            self.originals[id(value)] = self.originals[id(twin)] = value.detach()
        elif isinstance(value, Tensor):
            self._swap(value)

    def _swap(self, tensor: Tensor) -> None:
        data, gradient, requires_grad = tensor.data, tensor.grad, tensor.requires_grad
        unhooked = [name for name in HOOKS if getattr(tensor, name, None) is None]

        def swap_back() -> None:
            for name in unhooked:
                (getattr(tensor, name, None) or {}).clear()
            tensor.grad = None
            if not is_wrapper(tensor):
                tensor.data = data
            with suppress(RuntimeError):  # a view stays in its base's graph
                if not tensor.is_leaf:  # it has taken in a value that requires a gradient
                    tensor.detach_()
                tensor.requires_grad = requires_grad
            tensor.grad = gradient

        self.originals[id(tensor)] = data
        self._undo.append(swap_back)
        tensor.grad = None
        if not is_wrapper(tensor):
            tensor.data = self._change(data)
        if gradient is not None and gradient.dtype == data.dtype:
            tensor.grad = lent = self._change(gradient)
            self.gradients.append((tensor, lent))


def _roots(names: Names) -> list[Reached]:
    owner = names.owner
    prefix = owner.get("__name__", "") if isinstance(owner, dict) else owner.__name__
    return [Reached("global", f"{prefix}.{name}", value) for name, value in names.read()]


def _array(value: Any) -> Tensor | None:
    return as_tensor(value) if _is_array(value) else None


def _is_array(value: Any) -> bool:
    """A write to a memory map would reach the user's file, so a small one is copied too."""
    kind = type(value).__name__
    is_small_map = kind == "memmap" and value.flags.writeable and value.nbytes <= _MOST_MAPPED_BYTES
    return kind == "ndarray" or is_small_map


def _is_mutable_in_c(value: Any) -> bool:
    from_numpy = type(value).__module__.startswith("numpy")
    mutable = _is_array(value) or type(value).__name__ in ("Generator", "RandomState")
    counts = isinstance(value, Iterator) and type(value).__module__ in ("itertools", "builtins")
    return counts or (from_numpy and mutable) or type(value) in (torch.Generator, random.Random)


def _is_data(value: Any) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number or _is_mutable_in_c(value) or holds_tensors(value)


def _forget_tensors(cached: Any) -> None:
    if holds_tensors(cached):
        cached.cache_clear()


def _is_importing(frame: FrameType | None) -> bool:
    """What a lazy import sets up must stay, since it will not be done again."""
    while frame and not is_ours(frame):
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
