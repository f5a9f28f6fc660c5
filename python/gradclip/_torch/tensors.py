"""Small questions about tensors, autograd and CUDA graphs, which need torch's private names."""

import sys
from typing import TYPE_CHECKING, TypeGuard

import torch
from torch import Tensor

from gradclip import _native

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

_CPU = torch.device("cpu")


def dtensor_type() -> type | None:
    """Returns DTensor, or None if nothing has imported it. Importing it here would be slow."""
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def is_dtensor(tensor: object) -> TypeGuard["DTensor"]:
    return isinstance(tensor, dtensor_type() or ())


def local_tensor(tensor: Tensor) -> Tensor:
    """Returns this rank's shard of a DTensor, or any other tensor as it is.

    `DTensor.to_local` would go through autograd, and is much slower.
    """
    return getattr(tensor, "_local_tensor", tensor)


def is_capturing() -> bool:
    """Returns whether the current stream is capturing a CUDA graph. It never initialises CUDA."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def is_in_backward_pass() -> bool:
    """Returns whether autograd is running a backward pass on this thread."""
    return torch._C._current_graph_task_id() != -1


def norm_tensor(norm: float, device: torch.device, *, float64: bool) -> Tensor:
    """Returns a norm as a 0-dim tensor. A subnormal stays as it is, even if torch flushes those."""
    tensor = torch.empty((), dtype=torch.float64 if float64 else torch.float32, device=_CPU)
    _native.fill_norm(tensor, norm, float64)
    if device == _CPU:
        return tensor
    if device.type == "cuda":  # A copy from the host would make the host wait.
        return torch.full((), tensor.item(), dtype=tensor.dtype, device=device)
    return tensor.to(device)
