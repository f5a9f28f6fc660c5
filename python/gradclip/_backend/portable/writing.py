"""The writing passes. As in the kernels, every dtype but float64 is multiplied by a float32."""

import math

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from gradclip._backend.portable import devices, pieces

FLOAT64_TYPES = (torch.float64, torch.complex128)
FLOAT16_TYPES = (torch.float16, torch.complex32)
_FLOAT32_TINY = torch.finfo(torch.float32).tiny
# Up to this number of elements, a launch for one tensor costs more than copying the tensor twice.
_SMALL_SIZE = 2**18

_ByDtype = dict[torch.dtype, list[Tensor]]


def scale(tensors: list[Tensor], factor: float | Tensor, device: torch.device) -> None:
    """Multiplies the tensors in place. A tensor `factor` is two numbers, whose product applies."""
    fusable, others = _separate_fusable(tensors, device)
    if not isinstance(factor, Tensor):
        _scale_by_number(fusable, others, factor, device)
    elif devices.widest_dtype(device) == torch.float64:
        _scale_by_tensor(fusable, others, factor[0])  # With float64, the second number is 1.
    else:
        coarse, fine = factor[1], factor[0]
        _scale_by_tensor(fusable, others, coarse)
        _scale_by_tensor(fusable, others, fine)


def _scale_by_number(
    fusable: _ByDtype, others: list[Tensor], factor: float, device: torch.device
) -> None:
    """Multiplies by a factor that the host knows. It removes the lists it is done with."""
    if factor == 1:
        return
    if factor == 0 or factor >= _FLOAT32_TINY:  # These dtypes then need no tensor for the factor.
        for dtype in fusable.keys() & {torch.float32, torch.float64}:
            torch._foreach_mul_(fusable.pop(dtype), factor)
        _scale_bfloat16(fusable.pop(torch.bfloat16, []), factor)
        # With a float64 factor, an operator that is not fused would copy the tensor to float64.
        for tensor in others:
            if tensor.dtype == torch.float32:
                tensor.mul_(factor)
        others = [tensor for tensor in others if tensor.dtype != torch.float32]
    if not fusable and not others:
        return
    if devices.widest_dtype(device) == torch.float64 or factor >= _FLOAT32_TINY:
        steps = [factor]
    else:  # The factor would underflow on this device, so its square root is applied twice.
        steps = [math.sqrt(factor)] * 2
    for step in [devices.as_wide(each, device) for each in steps]:
        _scale_by_tensor(fusable, others, step)


def _scale_by_tensor(fusable: _ByDtype, others: list[Tensor], factor: Tensor) -> None:
    """Multiplies by a 0-dim factor of the device's widest dtype."""
    if group := fusable.get(torch.float64):
        torch._foreach_mul_(group, factor)
    if group := fusable.get(torch.float32):
        # A fused multiplication needs a factor of its own dtype, in which this one could underflow.
        for step in _in_float32_steps(factor):
            torch._foreach_mul_(group, step)
    if group := fusable.get(torch.float16):
        # GradScaler's operator multiplies float16 tensors by a float32. Its flag is not read.
        narrow = factor_for(torch.float16, factor)
        torch._amp_foreach_non_finite_check_and_unscale_(group, torch.empty_like(narrow), narrow)
        torch.autograd.graph.increment_version(group)
    if group := fusable.get(torch.bfloat16):
        *powers_of_two, narrow = _in_float32_steps(factor)
        for power in powers_of_two:  # A power of two is exact in bfloat16.
            torch._foreach_mul_(group, power.bfloat16())
        _scale_bfloat16(group, narrow)
    for dtype, group in pieces.by_dtype(others).items():
        rounded = factor_for(dtype, factor)
        for tensor in group:
            multiply(tensor, rounded)


def _in_float32_steps(factor: Tensor) -> list[Tensor]:
    """Returns float32 numbers whose product is the factor.

    For a float64 factor there are two. The first is a power of two, and is 1 unless the factor is
    too small for float32.
    """
    if factor.dtype == torch.float32:
        return [factor]
    power = torch.ones_like(factor, dtype=torch.float32)
    power.masked_fill_(factor < _FLOAT32_TINY, _FLOAT32_TINY)
    return [power, torch.div(factor, power, out=torch.empty_like(power))]


def _scale_bfloat16(tensors: list[Tensor], factor: float | Tensor) -> None:
    """Multiplies without a fused operator, which might round the factor to bfloat16.

    To save launches, small tensors are concatenated, multiplied together, and copied back.
    """
    if isinstance(factor, Tensor):
        factor = factor.reshape(1)  # A 0-dim factor would be rounded to bfloat16 too.
    small = [tensor for tensor in tensors if tensor.numel() <= _SMALL_SIZE]
    large = [[tensor] for tensor in tensors if tensor.numel() > _SMALL_SIZE]
    for batch in (*large, *pieces.batches(small, 4 * pieces.PIECE_SIZE)):
        if len(batch) <= 3:  # Concatenating takes three launches itself.
            for tensor in batch:
                tensor.view(-1).mul_(factor)
        else:
            joined = _flatten_dense_tensors(batch).mul_(factor)
            torch._foreach_copy_(batch, _unflatten_dense_tensors(joined, batch))
            del joined  # This frees the memory before the next batch is concatenated.


def factor_for(dtype: torch.dtype, factor: Tensor) -> Tensor:
    """Rounds the factor as the kernels do for this dtype: to float32, unless it is too small."""
    if factor.dtype == torch.float32 or dtype in FLOAT64_TYPES:
        return factor
    if dtype in FLOAT16_TYPES:  # A factor that is too small for float32 gives zero in any case.
        return factor.float()
    return torch.where(factor >= _FLOAT32_TINY, factor.float().double(), factor)


def multiply(target: Tensor, factor: Tensor) -> None:
    """Multiplies in place by a 0-dim factor, or by one factor for each index of dimension 0."""
    if target.dim() == 0:
        target.mul_(factor.reshape(()))
        return
    # A 0-dim factor would be cast to the target's dtype before the multiplication.
    column = factor.reshape(-1, *[1] * (target.dim() - 1))
    if target.device.type in devices.FUSING_DEVICES:
        target.mul_(column)
        return
    # Other devices copy the target to the factor's dtype, so it is multiplied one piece at a time.
    for start, piece in pieces.split(target):
        if len(column) == 1:
            piece.mul_(column)
        else:
            piece.mul_(column[start : start + len(piece)])


def clamp(tensors: list[Tensor], limit: float, device: torch.device) -> None:
    """Clamps in place to [-limit, limit], or to the dtype's range if that is smaller."""
    if limit == math.inf:
        return
    fusable, others = _separate_fusable(tensors, device)
    for dtype, group in fusable.items():
        bound = min(limit, torch.finfo(dtype).max)
        torch._foreach_clamp_min_(group, -bound)
        torch._foreach_clamp_max_(group, bound)
    for tensor in others:
        bound = min(limit, torch.finfo(tensor.dtype).max)
        tensor.clamp_(-bound, bound)


def _separate_fusable(tensors: list[Tensor], device: torch.device) -> tuple[_ByDtype, list[Tensor]]:
    """Returns the views that fused operators can take, by dtype, and then the other tensors."""
    if device.type not in devices.FUSING_DEVICES:
        return {}, tensors
    views, others = [], []
    for tensor in tensors:
        view = pieces.fusable_view(tensor)
        if view is None:
            others.append(tensor)
        else:
            views.append(view)
    return pieces.by_dtype(views), others
