"""Small questions about tensors, autograd and CUDA graphs, which need torch's private names."""

import functools
import math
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


def add_dtensor_methods(norm: Tensor) -> None:
    """Lets code that was written for torch call `full_tensor` or `to_local` on a global norm.

    For DTensor gradients torch returns a DTensor. The norm here is whole already, so the methods
    only return its value. They are attributes of this one tensor, whose type stays Tensor.
    """
    if dtensor_type() is None:
        return
    # An alias, since a reference from the norm to itself would keep it alive as garbage.
    method = functools.partial(_return_value, norm.detach())
    # torch asks the object for `__getstate__`, so pickles and checkpoints hold a plain tensor.
    vars(norm).update(full_tensor=method, to_local=method, __getstate__=dict)


def _return_value(value: Tensor, *, grad_placements: object = None) -> Tensor:
    return value


def is_empty_on_some_rank(tensor: Tensor) -> bool:
    """Returns whether any rank's shard of a DTensor has no elements. All ranks get the same answer.

    Accelerate tells shards apart by their address, so it confuses empty ones. On such a rank its
    optimizer may list one parameter twice and lack another.
    """
    if not is_dtensor(tensor):
        return False
    sizes = list(tensor.shape)
    for mesh_dim, placement in enumerate(tensor.placements):
        dim = getattr(placement, "dim", None)
        if dim is not None:  # As in `torch.chunk`, the last rank gets what the others have left.
            ranks = tensor.device_mesh.size(mesh_dim)
            sizes[dim] -= (ranks - 1) * math.ceil(sizes[dim] / ranks)
            if sizes[dim] <= 0:
                return True
    return False
