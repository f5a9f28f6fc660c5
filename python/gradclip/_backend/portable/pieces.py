"""Regroups tensors, so that operators need few launches and little scratch memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip._backend.portable import devices

PIECE_SIZE = 2**22
"""The most elements that are copied at once: 32 MiB in float64."""


def piece_size(tensor: Tensor) -> int:
    """A complex element is two numbers, and its magnitude a third."""
    return PIECE_SIZE // 4 if tensor.is_complex() else PIECE_SIZE


def cut(tensor: Tensor, dim: int = 0) -> Iterator[tuple[int, Tensor]]:
    """Views of at most `piece_size` elements, each with the index in dimension 0 where it starts.

    A tensor stays whole where its copies take no memory, or a compiler will remove them.
    """
    most = piece_size(tensor)
    if tensor.numel() <= most or _is_symbolic(tensor):
        yield 0, tensor
        return
    length = tensor.shape[dim]
    step = max(most // (tensor.numel() // length), 1)
    for start in range(0, length, step):
        for _, piece in cut(tensor.narrow(dim, start, min(step, length - start)), dim + 1):
            yield start, piece


def _is_symbolic(tensor: Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, FakeTensor) or devices.is_lazy(tensor.device)


def packs(tensors: Iterable[Tensor], most: int) -> Iterator[list[Tensor]]:
    """Consecutive tensors, in lists of at most `most` elements. A larger tensor comes alone."""
    pack: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if pack and size + tensor.numel() > most:
            yield pack
            pack, size = [], 0
        pack.append(tensor)
        size += tensor.numel()
    if pack:
        yield pack


def by_dtype(tensors: Iterable[Tensor]) -> dict[torch.dtype, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.dtype].append(tensor)
    return groups


def fusable(tensor: Tensor) -> Tensor | None:
    """The same numbers as one real, contiguous tensor, or None if they have gaps between them.

    One tensor with gaps, or of another dtype, makes a `_foreach` operator take its whole list
    tensor by tensor.
    """
    if not devices.is_plain(tensor):
        return None
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor if tensor.is_contiguous() else None


def unwrapped(value: Tensor) -> Tensor:
    """A subclass's result as a plain tensor."""
    if type(value) is Tensor or isinstance(value, FakeTensor):
        return value
    if value.device.type == "cpu" and value.dim() == 0:
        return torch.tensor(value.item(), dtype=value.dtype, device=value.device)
    plain = torch.empty(value.shape, dtype=value.dtype, device=value.device)
    plain.copy_(value)
    return plain
