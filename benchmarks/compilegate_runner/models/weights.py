"""Seeded weights that are cheap to make and keep every layer's contribution visible."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode

from ..protocol import SEED
from ..tensors import is_plain, is_real, is_wrapper
from .subject import Subject

_POOL = 1_048_573  # a prime, so that no two rows of a tiled matrix line up
_NEAR_ZERO = 1e-3
_DROPOUT_ATTRIBUTES = ("dropout", "drop_prob", "drop_rate", "stochastic_depth_prob")


class TiledRandom(TorchDispatchMode):
    """Fills large weights by tiling a pool of random numbers instead of drawing each one."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fills = (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default)
        if func not in fills or args[0].numel() <= _POOL or not args[0].is_contiguous():
            return func(*args, **(kwargs or {}))
        first, *rest = args[0].view(-1).split(_POOL)
        func(first, *args[1:], **(kwargs or {}))
        for tile in rest:
            tile.copy_(first[: len(tile)])
        return args[0]


@torch.no_grad()
def enliven(module: nn.Module) -> None:
    """Randomise the parameters that libraries initialise to a constant.

    Zero biases, unit gains and near-zero layer scales would hide a lost addition, a lost
    multiplication and a whole residual branch.
    """
    generator = torch.Generator().manual_seed(SEED)
    for owner, name, parameter, value in _constants(module):
        centre, spread = _spread_for(owner, name, parameter, value)
        noise = torch.randn(parameter.shape, generator=generator, device="cpu")
        parameter.copy_(centre + spread * noise)


def has_dead_weights(module: nn.Module) -> bool:
    """Such as those that end a LoRA branch, behind which no fault shows until they are trained."""
    constants = _constants(module)
    return any("bias" not in name and abs(value) <= _NEAR_ZERO for _, name, _, value in constants)


def _constants(module: nn.Module) -> Iterator[tuple[nn.Module, str, torch.Tensor, float]]:
    for owner in module.modules():
        for name, parameter in nn.Module.named_parameters(owner, recurse=False):
            if nn.parameter.is_lazy(parameter) or parameter.is_meta or is_wrapper(parameter):
                continue
            if is_real(parameter) and is_plain(parameter) and parameter.numel():
                flat = parameter.detach().flatten()
                if flat[-1] == flat[0] and (flat == flat[0]).all():
                    yield owner, name, parameter, float(flat[0])


def _spread_for(
    owner: nn.Module, name: str, parameter: torch.Tensor, value: float
) -> tuple[float, float]:
    if isinstance(owner, _BatchNorm):
        # Centred batch norms make a deep random network chaotic: rounding errors grow with every
        # layer until they drown real faults. A positive shift keeps the growth near one.
        return (0.5, 0.05) if name == "weight" else (0.75, 0.1)
    if abs(value) > _NEAR_ZERO:
        return value, abs(value) / 20
    is_gain = name != "bias" and parameter.squeeze().dim() <= 1
    return (0.2, 0.02) if is_gain else (0.0, 0.02)


@torch.no_grad()
def calibrate(subject: Subject) -> None:
    """Set batch-norm statistics from the inputs, so that activations neither vanish nor blow up."""
    norms = [each for each in subject.module.modules() if isinstance(each, _BatchNorm)]
    if not norms:
        return
    momenta, training = [norm.momentum for norm in norms], subject.module.training
    subject.module.eval()
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    subject.module(*subject.inputs.args, **subject.inputs.kwargs)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum, norm.training = momentum, False
        if norm.running_var is not None:
            # A channel that happens to be flat on these inputs must not become an amplifier.
            norm.running_var += 0.1 * norm.running_var.mean()
    subject.module.train(training)


def switch_dropout(module: nn.Module, on: bool | None, usual: float) -> bool:
    """Is there any dropout to switch? With none, an fp64 run sees the same network as eager."""
    found = False
    for layer in module.modules():
        names = [name for name in _DROPOUT_ATTRIBUTES if isinstance(vars(layer).get(name), float)]
        rates = {name: getattr(layer, name) for name in names}
        if isinstance(layer, nn.modules.dropout._DropoutNd):
            rates["p"] = layer.p or usual
        for name, rate in rates.items():
            if rate and layer.training and on is not None:
                setattr(layer, name, rate if on else 0.0)
                found = True
    return found
