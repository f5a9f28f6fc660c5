"""Finds everything that could make an operator fail, before the first gradient is written."""

from collections.abc import Iterable

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.portable.devices import has_strides, is_lazy, is_plain

# For each dtype: the type of its scalars, as DType in view.hpp numbers them, and the number of
# scalars in one element.
_SCALARS = {
    torch.float32: (0, 1),
    torch.bfloat16: (1, 1),
    torch.float16: (2, 1),
    torch.float64: (3, 1),
    torch.complex64: (0, 2),
    torch.complex32: (2, 2),
    torch.complex128: (3, 2),
}
# On these devices `data_ptr()` is an address. On others, such as MPS, it may be a handle.
_ADDRESSED_DEVICES = ("cpu", "cuda", "xpu")
_FIRST_UNUSED_ADDRESS = 2**62


def check_readable(tensor: Tensor, *, on_lazy_device: bool) -> None:
    """Raises TypeError or RuntimeError if the tensor's elements cannot be read."""
    if type(tensor).__name__ == "ShardedTensor":
        raise TypeError(
            "ShardedTensor is not supported. Pass its local shards, and name their process group "
            "in sharded_over=."
        )
    if tensor.dtype not in _SCALARS:
        raise TypeError(
            f"A gradient has dtype {tensor.dtype}, but it must be float32, bfloat16, float16, "
            "float64 or complex."
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"A gradient is nested, or has the unsupported layout {tensor.layout}.")
    if tensor.numel() == 0 or on_lazy_device or not has_strides(tensor):
        return
    bytes_needed = (tensor.storage_offset() + _span(tensor)) * tensor.itemsize
    if tensor.untyped_storage().nbytes() < bytes_needed:
        raise RuntimeError(
            f"The storage of a gradient of shape {tuple(tensor.shape)} has been freed or shrunk."
        )


def _span(tensor: Tensor) -> int:
    """Returns the number of storage elements from the tensor's first element to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in dimensions)


def distinct_for_writing(tensors: dict[int, Tensor], device: torch.device) -> dict[int, Tensor]:
    """Returns the tensors, but only the first of any that are the same memory.

    Raises RuntimeError if tensors overlap in any other way.
    """
    distinct = {}
    seen_ids = set()
    for index in sorted(tensors):
        if id(tensors[index]) not in seen_ids:
            seen_ids.add(id(tensors[index]))
            distinct[index] = tensors[index]
    if is_lazy(device):
        return distinct

    strided = {index: tensor for index, tensor in distinct.items() if has_strides(tensor)}
    layouts = [
        (address, *_SCALARS[tensor.dtype], tensor.shape, tensor.stride())
        for tensor, address in zip(strided.values(), _addresses(strided.values()), strict=True)
    ]
    indices = list(strided)
    for position in _native.repeated_views(layouts):
        del distinct[indices[position]]
    return distinct


def check_subclasses_apart(tensors: list[Tensor | None]) -> None:
    """Raises RuntimeError if a tensor subclass shares memory with a plain tensor.

    Different executors write those two, so neither executor would notice.
    """
    strided = {
        index: tensor
        for index, tensor in enumerate(tensors)
        if tensor is not None and tensor.numel() > 0 and has_strides(tensor)
    }
    devices_with_subclasses = {
        tensor.device
        for tensor in strided.values()
        if not is_plain(tensor) and _has_address(tensor)
    }
    for device in devices_with_subclasses:
        on_device = {index: tensor for index, tensor in strided.items() if tensor.device == device}
        plain = {index: tensor for index, tensor in on_device.items() if is_plain(tensor)}
        subclasses = {index: tensor for index, tensor in on_device.items() if index not in plain}
        count_together = len(distinct_for_writing(on_device, device))
        count_of_plain = len(distinct_for_writing(plain, device))
        count_of_subclasses = len(distinct_for_writing(subclasses, device))
        if count_together < count_of_plain + count_of_subclasses:
            raise RuntimeError(
                "A tensor subclass and a plain gradient share their memory, which would be "
                "clipped twice. Give each gradient its own memory."
            )


def _has_address(tensor: Tensor) -> bool:
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not is_wrapper and tensor.device.type in _ADDRESSED_DEVICES


def _addresses(tensors: Iterable[Tensor]) -> list[int]:
    """Returns the address of each tensor's first element.

    A storage without an address, such as a meta tensor's, is given a range that nothing else uses.
    """
    addresses = []
    next_unused = _FIRST_UNUSED_ADDRESS
    storage_starts: dict[int, int] = {}
    for tensor in tensors:
        if _has_address(tensor):
            addresses.append(tensor.data_ptr())
            continue
        storage = tensor.untyped_storage()
        if storage._cdata not in storage_starts:
            storage_starts[storage._cdata] = next_unused
            next_unused += storage.nbytes()
        byte_offset = int(tensor.storage_offset()) * tensor.itemsize
        addresses.append(storage_starts[storage._cdata] + byte_offset)
    return addresses
