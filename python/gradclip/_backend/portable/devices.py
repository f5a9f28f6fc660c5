"""What a device, or a kind of tensor, can be asked to do."""

import torch
from torch import Tensor

LAZY_DEVICES = ("xla", "lazy", "hpu")
"""They compile a graph of whole tensors, and only imitate strides and storage."""

FUSING_DEVICES = ("cuda", "xpu")
"""Their `_foreach` operators take many tensors in one launch. ROCm calls itself "cuda"."""


def widest_dtype(device: torch.device) -> torch.dtype:
    """float64 where the device has it, else float32. XLA's float64 may have float32's range."""
    if device.type == "xpu" and torch.xpu.is_available():
        return torch.float64 if torch.xpu.get_device_properties(device).has_fp64 else torch.float32
    return torch.float64 if device.type in ("cpu", "cuda", "meta") else torch.float32


def is_lazy(device: torch.device) -> bool:
    return device.type in LAZY_DEVICES


def has_strides(tensor: Tensor) -> bool:
    """Whether the tensor's strides and storage say which elements it shares with others."""
    return not torch._is_functional_tensor(tensor) and torch._C._has_storage(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether every operator takes this tensor. A subclass may have only the common ones."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and has_strides(tensor)


def as_wide(value: float | Tensor, device: torch.device) -> Tensor:
    """One number, as a 0-dim tensor of the device's widest dtype."""
    dtype = widest_dtype(device)
    if isinstance(value, Tensor):
        return value.reshape(()).to(dtype).to(device)
    if value > torch.finfo(dtype).max:  # torch.full would raise.
        value = torch.inf
    return torch.full((), value, dtype=dtype, device=device)
