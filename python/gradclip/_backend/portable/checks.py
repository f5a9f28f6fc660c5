"""Finds everything that could make an operator fail, before the first write."""

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.portable.devices import has_strides, is_lazy, is_plain

# For each dtype: that of its scalars, as DType in view.hpp, and how many make an element.
_SCALARS = {
    torch.float32: (0, 1),
    torch.bfloat16: (1, 1),
    torch.float16: (2, 1),
    torch.float64: (3, 1),
    torch.complex64: (0, 2),
    torch.complex32: (2, 2),
    torch.complex128: (3, 2),
}
_ADDRESSED_DEVICES = ("cpu", "cuda", "xpu")  # On MPS, for one, data_ptr() is a handle.
_FIRST_UNUSED_ADDRESS = 2**62


def check_readable(tensor: Tensor, lazy: bool) -> None:
    if type(tensor).__name__ == "ShardedTensor":
        raise TypeError("ShardedTensor is not supported: pass its local shards, and sharded_over=")
    if tensor.dtype not in _SCALARS:
        raise TypeError(
            f"a gradient has dtype {tensor.dtype}; it must be float32, bfloat16, float16, float64 "
            "or complex"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"a gradient is nested, or has the unsupported layout {tensor.layout}")
    reach = tensor.numel()
    if reach == 0 or lazy or not has_strides(tensor):
        return
    if not tensor.is_contiguous():
        reach = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.untyped_storage().nbytes() < (tensor.storage_offset() + reach) * tensor.itemsize:
        raise RuntimeError(
            f"the storage of a gradient of shape {tuple(tensor.shape)} has been freed or shrunk"
        )


def distinct_for_writing(tensors: dict[int, Tensor], device: torch.device) -> dict[int, Tensor]:
    """Keeps the first of tensors that are the same memory. Raises on any other overlap."""
    first_index = {id(tensor): index for index, tensor in sorted(tensors.items(), reverse=True)}
    distinct = {index: tensors[index] for index in sorted(first_index.values())}
    if is_lazy(device):
        return distinct
    strided = {index: tensor for index, tensor in distinct.items() if has_strides(tensor)}
    layouts = [
        (address, *_SCALARS[tensor.dtype], tensor.shape, tensor.stride())
        for tensor, address in zip(strided.values(), _addresses(strided), strict=True)
    ]
    indices = list(strided)
    for position in _native.repeated_views(layouts):
        del distinct[indices[position]]
    return distinct


def check_subclasses_apart(tensors: list[Tensor | None]) -> None:
    """Raises if a subclass shares memory with a plain tensor, which another executor writes."""
    held = {i: t for i, t in enumerate(tensors) if t is not None and t.numel() and has_strides(t)}
    for device in {t.device for t in held.values() if not is_plain(t) and _has_address(t)}:
        here = {i: t for i, t in held.items() if t.device == device}
        sides = ({i: t for i, t in here.items() if is_plain(t) == side} for side in (True, False))
        if len(distinct_for_writing(here, device)) < sum(
            len(distinct_for_writing(side, device)) for side in sides
        ):
            raise RuntimeError(
                "a tensor subclass and a plain gradient are the same memory, so it would be "
                "clipped twice; give each its own memory"
            )


def _has_address(tensor: Tensor) -> bool:
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not wraps and tensor.device.type in _ADDRESSED_DEVICES


def _addresses(tensors: dict[int, Tensor]) -> list[int]:
    """Storages without an address, such as those of meta tensors, are laid end to end."""
    addresses, unused = [], _FIRST_UNUSED_ADDRESS
    starts: dict[int, int] = {}
    for tensor in tensors.values():
        if _has_address(tensor):
            addresses.append(tensor.data_ptr())
            continue
        storage = tensor.untyped_storage()
        if storage._cdata not in starts:
            starts[storage._cdata] = unused
            unused += storage.nbytes()
        addresses.append(starts[storage._cdata] + int(tensor.storage_offset()) * tensor.itemsize)
    return addresses
