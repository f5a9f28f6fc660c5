"""A stand-in for an accelerator without float64, such as Apple's. CPU tensors hold its numbers.

Importing this registers the device for good, so only a test's own process does it.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
STANDIN = torch.device("standin", 0)
_forbidden = {torch.float64, torch.complex128}


@contextmanager
def float64_allowed():
    """For torch's own GradScaler.unscale_, which avoids float64 only on a device named "mps"."""
    _forbidden.remove(torch.float64)
    try:
        yield
    finally:
        _forbidden.add(torch.float64)


class StandinTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in _forbidden:
            raise TypeError(f"this device has no {values.dtype}")
        tensor = cls._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=STANDIN,
        )
        tensor.on_cpu = values
        return tensor

    def tolist(self):
        return self.on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator not in (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default):
            tree_map_only(torch.Tensor, _check_device, (args, kwargs))
        result = _on_cpu(operator, args, kwargs)
        if kwargs.get("device") not in (None, STANDIN, torch.device("standin")):
            return result
        if operator._schema.is_mutable and result is None:
            return None
        result = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, args, kwargs, result)


def _check_device(tensor):
    if not isinstance(tensor, StandinTensor) and tensor.dim() > 0:
        raise RuntimeError("expected all tensors to be on the same device")


def _on_cpu(operator, args, kwargs):
    def moved(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.on_cpu if isinstance(value, StandinTensor) else value

    return operator(*tree_map(moved, args), **tree_map(moved, kwargs))


def _factory(operator):
    return lambda *args, **kwargs: StandinTensor(_on_cpu(operator, args, kwargs))


def _copy_from(source, target, non_blocking=False):
    target.on_cpu.copy_(source)
    return target


_library = torch.library.Library("aten", "IMPL")
for _operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
    _library.impl(_operator, _factory(_operator), "PrivateUse1")
for _name in (
    "zeros",
    "ones",
    "full",
    "scalar_tensor",
    "arange",
    "arange.start",
    "arange.start_step",
):
    _packet, _, _overload = _name.partition(".")
    _operator = getattr(getattr(torch.ops.aten, _packet), _overload or "default")
    _library.impl(_operator, _factory(_operator), "PrivateUse1")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
