"""Further batches, made from a model's own: one with other values, and one of another size."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..models.subject import Inputs, Subject
from ..nests import arrays_in, map_tensors
from ..protocol import SEED, Model
from ..tensors import dense, is_plain, is_real, same_bits, through_storage

Way = Callable[[Inputs], Inputs]


def other_values(batch: Inputs) -> Inputs:
    """Compiled code that keeps its first inputs, as a stale CUDA graph does, must get this wrong.

    Real numbers shrink by an eighth, which keeps their signs, ranges and ties. Whole numbers may
    be masks or offsets, so they change only where nothing else can: rows of tokens rotate, and if
    that changes nothing either, every input moves a little.
    """

    def shrink(tensor: Tensor) -> Tensor:
        return tensor * 0.875 if _has_fractions(tensor) else tensor.clone()

    varied: Inputs = map_tensors(batch, through_storage(shrink))
    for array in arrays_in(varied):
        array.copy_(shrink(array))
    tensors = {id(each): each.detach() for each in varied.tensors().values() if is_plain(each)}
    for change in (_rotate_rows, _move):
        if not same_inputs(batch, varied):
            break
        for tensor in tensors.values():
            if tensor.numel() and 0 not in tensor.stride() and not _is_fp8(tensor):
                change(tensor)
    return varied


def rotated(batch: Inputs) -> Inputs:
    """Keeps each row's sum, as probabilities must."""

    def rotate(tensor: Tensor, _: torch.Generator) -> Tensor:
        return tensor.roll(1, -1).roll(1, 0) if tensor.dim() else tensor

    return _refilled(batch, rotate)


def shifted(batch: Inputs, by: int) -> Inputs:
    """The same real numbers, which now meet other weights whichever dimension has the channels."""

    def shift(tensor: Tensor, _: torch.Generator) -> Tensor:
        dims = list(range(tensor.dim()))
        return tensor.roll([by] * len(dims), dims) if dims and is_real(tensor) else tensor

    return _refilled(batch, shift)


def seeded(batch: Inputs) -> Inputs:
    """Real numbers between 0 and 1, which most models take, and whole ones in their own range."""

    def draw(tensor: Tensor, generator: torch.Generator) -> Tensor:
        if tensor.is_floating_point() or tensor.is_complex():
            return 0.05 + 0.9 * torch.rand(tensor.shape, generator=generator, device="cpu")
        low, high = int(tensor.min()), int(tensor.max())
        low, high = (low, high) if low < high else (min(low, 0), max(high, 1))
        return torch.randint(low, high + 1, tensor.shape, generator=generator, device="cpu")

    return _refilled(batch, draw)


def scattered(batch: Inputs) -> Inputs:
    """Real numbers of either sign, and far larger than usual."""

    def spread(tensor: Tensor, generator: torch.Generator) -> Tensor:
        if tensor.is_floating_point():
            return 100 * torch.randn(tensor.shape, generator=generator, device="cpu")
        return tensor

    return _refilled(seeded(batch), spread)


WAYS: tuple[Way, ...] = (other_values, rotated, seeded, scattered)


def _refilled(batch: Inputs, values: Callable[[Tensor, torch.Generator], Tensor]) -> Inputs:
    varied: Inputs = map_tensors(batch, through_storage(torch.clone))
    generator = torch.Generator().manual_seed(SEED)
    for tensor in {id(tensor): tensor.detach() for tensor in varied.tensors().values()}.values():
        if tensor.layout is torch.jagged:
            tensor = tensor.values()
        if is_plain(tensor) and tensor.numel():
            distinct = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
            distinct.copy_(values(distinct.float() if _is_fp8(distinct) else distinct, generator))
    return varied


def same_inputs(left: Inputs, right: Inputs) -> bool:
    return all(map(same_bits, left.tensors().values(), right.tensors().values()))


def _rotate_rows(tensor: Tensor) -> None:
    if tensor.dim() > 1 and tensor.is_contiguous():
        tensor.copy_(tensor.roll(1, -1))


def _move(tensor: Tensor) -> None:
    if is_real(tensor) or tensor.is_complex():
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


def _is_fp8(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not is_real(tensor)


def _has_fractions(tensor: Tensor) -> bool:
    scalable = is_real(tensor) and (is_plain(tensor) or tensor.is_nested)
    return scalable and bool((dense(tensor).frac().abs() > 0).any())


def enlarged(batch: Inputs, dynamic_dims: dict[str, int], *, doubled: bool) -> Inputs:
    """With one sample more, or else with a second half that is in another order."""
    tensors = batch.tensors()
    dims = {id(tensors[name]): dim for name, dim in dynamic_dims.items()}

    def grow(tensor: Tensor) -> Tensor:
        if id(tensor) not in dims:
            return tensor
        dim, source = dims[id(tensor)], tensor.detach()
        more = source.roll(1, dim) if doubled else source.narrow(dim, 0, 1)
        grown = torch.cat([source, more], dim).roll(1, dim)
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
    if subject.batch_size < 2 and (model.origin == "user" or model.source == "sample"):
        return {}  # dynamo specialises a size of one, and this batch is not ours to change
    if not dims or subject.batch_size < 2:
        raise ValueError(
            f"no input has a batch to mark (batch size {subject.batch_size}); "
            "use a batch of 2 or more, or set dynamic_dims or fixed_batch for this model"
        )
    return dims
