"""Short programs that put an op among others, which is where a compiler fuses and goes wrong."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..protocol import THE_OP, Model, Settings
from ..tensors import is_plain, is_real
from .samples import Sample, of_op
from .subject import Inputs

PROGRAMS = 4  # of each op for one seed; every second one has dynamic shapes
Step = Callable[[Tensor], Tensor]


def _written_into_a_view(x: Tensor) -> Tensor:
    buffer = x.new_zeros((2, *x.shape))
    buffer[1].copy_(x)
    return buffer[1]


def _every_other_zeroed(y: Tensor) -> Tensor:
    y = y.clone()
    y[..., ::2] = 0.5
    return y


def _shifted_onto_itself(y: Tensor) -> Tensor:
    y = y.clone()
    y[..., 1:] += y[..., :-1].clone()
    return y


def _changed_through_a_view(y: Tensor) -> Tensor:
    y = y + 1
    y.movedim(0, -1).mul_(3)
    return y


def _same(x: Tensor) -> Tensor:
    return x


# A seed and a number name a program for good, so no row of these two tables may move or change.
# Before the op, each step undoes what was done to its input, so that the op gets valid values.
# fmt: off
_BEFORE: dict[str, tuple[Step, Step]] = {
    "transpose": (lambda x: x.movedim(0, -1).contiguous(), lambda x: x.movedim(-1, 0)),
    "flip": (lambda x: x.flip(-1), lambda x: x.flip(-1)),
    "roll": (lambda x: x.roll(1, -1), lambda x: x.roll(-1, -1)),
    "select a column": (lambda x: torch.stack([x + 1, x], -1), lambda x: x[..., 1]),
    "select a row": (lambda x: torch.stack([x + 1, x]), lambda x: x[1]),
    "split and join": (_same, lambda x: torch.cat(x.chunk(2, -1), -1)),
    "pad and slice": (_same, lambda x: functional.pad(x, (1, 2), value=7.0)[..., 1:-2]),
    "index": (_same, lambda x: x[..., torch.arange(x.shape[-1], device=x.device)]),
    "scale in place": (lambda x: x / 2, lambda x: (x.clone() if x.requires_grad else x).mul_(2)),
    "write into a view": (_same, _written_into_a_view),
    "cast from float64": (_same, lambda x: x.double().to(x.dtype)),
    "sum": (lambda x: torch.stack([x / 2, x / 2], -1), lambda x: x.sum(-1)),
    "amax": (lambda x: torch.stack([x - 1 - x.abs(), x]), lambda x: x.amax(0)),
    "add a row": (_same, lambda x: x + x.new_zeros(x.shape[-1:])),
    "expand": (_same, lambda x: x[None].expand(3, *x.shape)[2]),
}
_AFTER: dict[str, Step] = {
    "transpose": lambda y: y.movedim(0, -1),
    "flip": lambda y: y.flip(0),
    "slice": lambda y: y[..., ::2],
    "flatten": lambda y: y.movedim(-1, 0).flatten(),
    "repeat": lambda y: y.repeat_interleave(3, -1),
    "pad": lambda y: functional.pad(y, (2, 1), value=1.0),
    "join": lambda y: torch.cat([y, 2 * y], -1),
    "write a slice": _every_other_zeroed,
    "add in place": _shifted_onto_itself,
    "write through a view": _changed_through_a_view,
    "cast to float16": lambda y: y.clamp(-99, 99).half().to(y.dtype),
    "cast to float64": lambda y: y.double() / 3,
    "cast to int32": lambda y: y + (y.nan_to_num().clamp(-99, 99) * 0.731 + 0.37).int(),
    "mask": lambda y: torch.where(y > 0.137, y, -1.0),
    "sum": lambda y: y.sum(-1),
    "mean": lambda y: y.mean(0),
    "amax": lambda y: y.amax(-1),
    "argmax": lambda y: y + y.argmax(-1, keepdim=True),
    "cumsum": lambda y: y.cumsum(0),
    "softmax": lambda y: y.softmax(-1),
    "subtract the mean": lambda y: y - y.mean(-1, keepdim=True) / 2,
    "outer product": lambda y: y[..., None] * y[..., None, :4],
}
# fmt: on


@dataclass(frozen=True)
class _Program:
    """Without ``op``, only its company is left. ``keeps`` returns the op's own result too."""

    before: tuple[str, ...]
    op: Callable[..., Any] | None
    after: tuple[str, ...]
    keeps: bool

    def sample(self, of: Sample, number: int) -> Sample:
        args = of.inputs.args
        for name in reversed(self.before):
            args = tuple(_prepared(arg, _BEFORE[name][0]) for arg in args)
        return Sample(
            number,
            self._function(),
            Inputs(args, of.inputs.kwargs),
            dynamic=number % 2 == 1,
            recipe=", ".join([*self.before, *([THE_OP] if self.op else []), *self.after]),
            simpler=lambda: (program.sample(of, number) for program in self._simpler()),
        )

    def _function(self) -> Callable[..., Any]:
        before = [_BEFORE[name][1] for name in self.before]
        op, after, keeps = self.op, [_AFTER[name] for name in self.after], self.keeps

        def program(*args: Any, **kwargs: Any) -> Any:
            for step in before:
                args = tuple(step(arg) if _takes_company(arg) else arg for arg in args)
            result = op(*args, **kwargs) if op else args[0]
            y = result[0] if isinstance(result, tuple | list) and result else result
            if not (after and isinstance(y, Tensor) and y.numel() and not y.is_complex()):
                return result
            y = y if y.is_floating_point() else y.float()
            for step in after:
                y = step(torch.atleast_1d(y))
            return (y, result) if keeps else y

        return program

    def _simpler(self) -> Iterator[_Program]:
        if self.op and (self.before or self.after):
            yield replace(self, op=None)
        for part in ("before", "after"):
            steps = getattr(self, part)
            for at in range(len(steps)):
                fewer: Any = {part: steps[:at] + steps[at + 1 :]}
                yield replace(self, **fewer)


def of_fused(model: Model, settings: Settings) -> list[Sample]:
    samples = of_op(model, settings, only_torchs=True)  # more of ours would rename the programs
    roomy = [one for one in samples if not one.is_slight] or samples
    numbers = model.samples or range(PROGRAMS)
    return [_program(model.target, settings.seed, number, roomy) for number in numbers if roomy]


def _program(op: str, seed: int, number: int, samples: Sequence[Sample]) -> Sample:
    draw = random.Random(f"{op}/{seed}/{number}").random  # the one method that never changes

    def some(names: Sequence[str], least: int, most: int) -> tuple[str, ...]:
        count = least + int(draw() * (most - least + 1))
        return tuple(names[int(draw() * len(names))] for _ in range(count))

    before, after, keeps = some(list(_BEFORE), 1, 2), some(list(_AFTER), 1, 3), draw() < 0.3
    of = samples[int(draw() * len(samples))]
    return _Program(before, of.callee, after, keeps).sample(of, number)


def _takes_company(value: Any) -> bool:
    is_tensor = isinstance(value, Tensor) and is_plain(value)
    return is_tensor and is_real(value) and value.dim() > 0 and value.numel() > 0


def _prepared(value: Any, step: Step) -> Any:
    if not _takes_company(value):
        return value
    return step(value.detach()).clone().requires_grad_(value.requires_grad)
