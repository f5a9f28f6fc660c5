"""Regroups tensors, so that operators need few launches and little scratch memory.

A piece is a view of a tensor that is small enough to copy. A batch is a list of small tensors that
are copied together.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip._backend.portable import devices

PIECE_SIZE = 2**22
"""The largest number of elements that are copied at once. They take 32 MiB in float64."""


def piece_size(tensor: Tensor) -> int:
    """Returns the largest number of this tensor's elements that are copied at once."""
    if tensor.is_complex():  # Each element is two numbers, and its magnitude is a third.
        return PIECE_SIZE // 4
    return PIECE_SIZE


def split(tensor: Tensor, dim: int = 0) -> Iterator[tuple[int, Tensor]]:
    """Yields views of at most `piece_size` elements, each with its first index in dimension 0.

    A tensor stays whole if its copies take no memory, or if a compiler will remove them. `dim` is
    for the recursion, which splits the next dimension if even one row is too large.
    """
    max_size = piece_size(tensor)
    if tensor.numel() <= max_size or _is_symbolic(tensor):
        yield 0, tensor
        return
    length = tensor.shape[dim]
    row_size = tensor.numel() // length
    rows_per_piece = max(max_size // row_size, 1)
    for start in range(0, length, rows_per_piece):
        rows = tensor.narrow(dim, start, min(rows_per_piece, length - start))
        for _, piece in split(rows, dim + 1):
            yield start, piece


def _is_symbolic(tensor: Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, FakeTensor) or devices.is_lazy(tensor.device)


def batches(tensors: Iterable[Tensor], max_size: int) -> Iterator[list[Tensor]]:
    """Yields consecutive tensors, in lists of at most `max_size` elements or of one tensor."""
    batch: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if batch and size + tensor.numel() > max_size:
            yield batch
            batch, size = [], 0
        batch.append(tensor)
        size += tensor.numel()
    if batch:
        yield batch


def by_dtype(tensors: Iterable[Tensor]) -> dict[torch.dtype, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.dtype].append(tensor)
    return groups


def fusable_view(tensor: Tensor) -> Tensor | None:
    """Returns a real, contiguous view of all the tensor's numbers, or None if there is none.

    A `_foreach` operator needs such views. If one tensor of its list has gaps, or another dtype,
    the operator falls back to one launch for each tensor.
    """
    if not devices.is_plain(tensor):
        return None
    if tensor.is_complex():
        if tensor.is_conj():  # `view_as_real` refuses the conj bit, which does not matter here.
            tensor = tensor.conj()
        tensor = torch.view_as_real(tensor)
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor if tensor.is_contiguous() else None


def as_plain_tensor(value: Tensor) -> Tensor:
    """Copies the result of an operator on a tensor subclass into a plain tensor."""
    if type(value) is Tensor or isinstance(value, FakeTensor):
        return value
    if value.device.type == "cpu" and value.dim() == 0:
        return torch.tensor(value.item(), dtype=value.dtype, device=value.device)
    plain = torch.empty(value.shape, dtype=value.dtype, device=value.device)
    plain.copy_(value)
    return plain
