"""Further batches, made from a model's own: one with other values, and one of another size."""

from __future__ import annotations

import torch
from torch import Tensor

from ..models.subject import Inputs, Subject
from ..protocol import Model
from ..tensors import is_plain, map_tensors, same_bits, through_storage

_SCALABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def other_values(batch: Inputs) -> Inputs:
    """Compiled code that keeps its first inputs, as a stale CUDA graph does, must get this wrong.

    Real numbers shrink by an eighth, which keeps their signs, ranges and ties. Whole numbers may
    be masks or offsets, so they change only where nothing else can: rows of tokens rotate, and if
    that changes nothing either, every input moves a little.
    """

    def shrink(tensor: Tensor) -> Tensor:
        return tensor * 0.875 if _has_fractions(tensor) else tensor.clone()

    varied: Inputs = map_tensors(batch, through_storage(shrink))
    tensors = {id(each): each.detach() for each in varied.tensors().values() if is_plain(each)}
    for change in (_rotate_rows, _move):
        if not same_inputs(batch, varied):
            break
        for tensor in tensors.values():
            if tensor.numel() and 0 not in tensor.stride():
                change(tensor)
    return varied


def same_inputs(left: Inputs, right: Inputs) -> bool:
    return all(map(same_bits, left.tensors().values(), right.tensors().values()))


def _rotate_rows(tensor: Tensor) -> None:
    if tensor.dim() > 1 and tensor.is_contiguous():
        tensor.copy_(tensor.roll(1, -1))


def _move(tensor: Tensor) -> None:
    if tensor.dtype in _SCALABLE or tensor.is_complex():
        tensor.copy_(torch.where(tensor == 0, 0.125, tensor * 0.875))
    elif tensor.dim() and not same_bits(rotated := tensor.roll(1), tensor):
        tensor.copy_(rotated)
    elif tensor.dtype in (
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
    ):
        last = tensor[(-1,) * tensor.dim()]
        last.fill_(int(last) - 1 if last > 0 else int(last) + 1)


def _has_fractions(tensor: Tensor) -> bool:
    return is_plain(tensor) and tensor.dtype in _SCALABLE and bool((tensor.frac().abs() > 0).any())


def one_sample_more(batch: Inputs, dynamic_dims: dict[str, int]) -> Inputs:
    tensors = batch.tensors()
    dims = {id(tensors[name]): dim for name, dim in dynamic_dims.items()}

    def grow(tensor: Tensor) -> Tensor:
        if id(tensor) not in dims:
            return tensor
        dim, source = dims[id(tensor)], tensor.detach()
        grown = torch.cat([source, source.narrow(dim, 0, 1)], dim).roll(1, dim)
        order = sorted(range(source.dim()), key=source.stride, reverse=True)
        laid_out = torch.empty_permuted(
            grown.shape, order, dtype=source.dtype, device=source.device
        )
        return laid_out.copy_(grown).requires_grad_(tensor.requires_grad)

    grown: Inputs = map_tensors(batch, grow)
    return grown


def dims_to_mark(subject: Subject, model: Model) -> dict[str, int]:
    tensors = subject.inputs.tensors()
    if unknown := sorted(set(model.dynamic_dims) - set(tensors)):
        raise ValueError(f"dynamic_dims names {unknown}, but the inputs are {sorted(tensors)}")
    if model.dynamic_dims or model.fixed_batch:
        return dict(model.dynamic_dims)
    dims = {
        name: tensor.shape.index(subject.batch_size)
        for name, tensor in tensors.items()
        if subject.batch_size in tensor.shape
    }
    if subject.batch_size < 2 and model.origin == "user":
        return {}  # dynamo specialises a size of one, and the user's batch is not ours to change
    if not dims or subject.batch_size < 2:
        raise ValueError(
            f"no input has a batch to mark (batch size {subject.batch_size}); "
            "use a batch of 2 or more, or set dynamic_dims or fixed_batch for this model"
        )
    return dims
