"""Refuses the tensors that the native kernels passed over and torch operations cannot take either.

Everything that could make an operation fail is found here, before the first write.
"""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor

_DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_DTYPES |= {torch.complex32, torch.complex64, torch.complex128}


def _has_memory(tensor: Tensor) -> bool:
    """Whether strides and storage describe real memory. Lazy devices only imitate them."""
    return (
        tensor.device.type not in ("xla", "lazy", "hpu")
        and not torch._is_functional_tensor(tensor)
        and torch._C._has_storage(tensor)
    )


def _byte_range(tensor: Tensor) -> tuple[int, int]:
    first = int(tensor.storage_offset())
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.element_size(), (first + reach + 1) * tensor.element_size()


def check_readable(tensor: Tensor) -> None:
    if type(tensor).__name__ == "ShardedTensor":
        raise TypeError("ShardedTensor is not supported: pass its local shards, and sharded_over=")
    if tensor.dtype not in _DTYPES:
        raise TypeError(
            f"a gradient has dtype {tensor.dtype}; it must be float32, bfloat16, float16, float64 "
            "or complex"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"a gradient is nested, or has the unsupported layout {tensor.layout}")
    if tensor.numel() == 0 or not _has_memory(tensor):
        return
    if tensor.untyped_storage().nbytes() < _byte_range(tensor)[1]:
        raise RuntimeError(
            f"the storage of a gradient of shape {tuple(tensor.shape)} has been freed or shrunk"
        )


def distinct_for_writing(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors without repeats of one view, so that each element is written once."""
    distinct: dict[object, Tensor] = {}
    ranges = []
    for tensor in tensors:
        key: object = id(tensor)
        if _has_memory(tensor):
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            dims = sorted((step, size) for size, step in steps if size > 1)
            if dims and dims[0][0] == 0:
                raise RuntimeError(
                    "a gradient has stride 0, so that several of its elements share one memory "
                    "location; clone it before clipping"
                )
            begin, end = _byte_range(tensor)
            where = (tensor.untyped_storage()._cdata, begin, end)
            dense = end - begin == tensor.numel() * tensor.element_size()
            key = (where, tensor.dtype, None if dense else tuple(dims))
            if dense and key not in distinct:
                ranges.append(where)
        distinct.setdefault(key, tensor)
    ranges.sort()
    for (storage, _, end), (next_storage, begin, _) in pairwise(ranges):
        if storage == next_storage and begin < end:
            raise RuntimeError(
                "gradients overlap in memory without being the same view, so some elements would "
                "be clipped twice; give each its own memory"
            )
    return list(distinct.values())
