"""What a device, or a kind of tensor, can be asked to do."""

import torch
from torch import Tensor

LAZY_DEVICES = ("xla", "lazy", "hpu")
"""These devices compile a graph of whole tensors, and only imitate strides and storage."""

FUSING_DEVICES = ("cuda", "xpu")
"""On these devices, a `_foreach` operator takes many tensors in one launch. ROCm is "cuda" too."""


def widest_dtype(device: torch.device) -> torch.dtype:
    """Returns float64 if the device has it, and otherwise float32.

    XLA gets float32, because its float64 may have only float32's range.
    """
    if device.type == "xpu" and torch.xpu.is_available():
        has_float64 = torch.xpu.get_device_properties(device).has_fp64
    else:
        has_float64 = device.type in ("cpu", "cuda", "meta")
    return torch.float64 if has_float64 else torch.float32


def is_lazy(device: torch.device) -> bool:
    return device.type in LAZY_DEVICES


def has_strides(tensor: Tensor) -> bool:
    """Returns whether the tensor's strides and storage show which elements it shares."""
    return not torch._is_functional_tensor(tensor) and torch._C._has_storage(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Returns whether every operator takes this tensor. A subclass may support only common ones."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and has_strides(tensor)


def as_wide(value: float | Tensor, device: torch.device) -> Tensor:
    """Returns one number as a 0-dim tensor of the device's widest dtype."""
    dtype = widest_dtype(device)
    if isinstance(value, Tensor):
        return value.reshape(()).to(dtype).to(device)
    if value > torch.finfo(dtype).max:  # torch.full would raise for such a value.
        value = torch.inf
    return torch.full((), value, dtype=dtype, device=device)
