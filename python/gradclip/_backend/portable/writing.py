"""The writing passes. Every type but float64 is multiplied by a float32, as in the kernels."""

import math

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from gradclip._backend.portable import devices, pieces

FLOAT64_TYPES = (torch.float64, torch.complex128)
FLOAT16_TYPES = (torch.float16, torch.complex32)
_TINY = torch.finfo(torch.float32).tiny
_SMALL = 2**18  # Up to this size, a tensor's own launch costs more than two copies of it.


def scale(tensors: list[Tensor], factor: float | Tensor, device: torch.device) -> None:
    """A tensor `factor` is a pair of numbers, to be multiplied together."""
    fused, others = _split(tensors, device)
    wide = devices.widest_dtype(device)
    if not isinstance(factor, Tensor):
        if factor == 1:
            return
        if factor == 0 or factor >= _TINY:
            for dtype in fused.keys() & {torch.float32, torch.float64}:
                torch._foreach_mul_(fused.pop(dtype), factor)
            _scale_bfloat16(fused.pop(torch.bfloat16, []), factor)
        if not (fused or others):
            return
        steps = [factor] if wide == torch.float64 or factor >= _TINY else [math.sqrt(factor)] * 2
        factors = [devices.as_wide(step, device) for step in steps]
    elif wide == torch.float64:
        factors = [factor[0]]  # The second is 1.
    else:
        factors = [factor[1], factor[0]]
    for step in factors:
        _scale_once(fused, others, step)


def _scale_once(
    fused: dict[torch.dtype, list[Tensor]], others: list[Tensor], factor: Tensor
) -> None:
    if group := fused.get(torch.float64):
        torch._foreach_mul_(group, factor)
    if group := fused.get(torch.float32):
        # A fused product takes only its own dtype, in which the factor could underflow.
        for step in _in_float32_steps(factor):
            torch._foreach_mul_(group, step)
    if group := fused.get(torch.float16):
        narrow = factor_for(torch.float16, factor)
        torch._amp_foreach_non_finite_check_and_unscale_(group, torch.empty_like(narrow), narrow)
        torch.autograd.graph.increment_version(group)
    if group := fused.get(torch.bfloat16):
        *powers_of_two, narrow = _in_float32_steps(factor)
        for power in powers_of_two:
            torch._foreach_mul_(group, power.bfloat16())
        _scale_bfloat16(group, narrow)
    for dtype, group in pieces.by_dtype(others).items():
        rounded = factor_for(dtype, factor)
        for tensor in group:
            multiply(tensor, rounded)


def _in_float32_steps(factor: Tensor) -> list[Tensor]:
    """float32 numbers whose product is the factor. The first is 1 if the second can hold it."""
    if factor.dtype == torch.float32:
        return [factor]
    first = torch.ones_like(factor, dtype=torch.float32).masked_fill_(factor < _TINY, _TINY)
    return [first, torch.div(factor, first, out=torch.empty_like(first))]


def _scale_bfloat16(tensors: list[Tensor], factor: float | Tensor) -> None:
    """A fused operator may round the factor to bfloat16, so small tensors are joined instead."""
    if isinstance(factor, Tensor):
        factor = factor.reshape(1)  # A 0-dim one would be rounded too.
    small = [tensor for tensor in tensors if tensor.numel() <= _SMALL]
    large = [[tensor] for tensor in tensors if tensor.numel() > _SMALL]
    for pack in (*large, *pieces.packs(small, 4 * pieces.PIECE_SIZE)):
        if len(pack) <= 3:
            for tensor in pack:
                tensor.view(-1).mul_(factor)
        else:
            joined = _flatten_dense_tensors(pack).mul_(factor)
            torch._foreach_copy_(pack, _unflatten_dense_tensors(joined, pack))
            del joined


def factor_for(dtype: torch.dtype, factor: Tensor) -> Tensor:
    """The factor as the kernels apply it to this dtype: a float32, unless too small to be one."""
    if factor.dtype == torch.float32 or dtype in FLOAT64_TYPES:
        return factor
    if dtype in FLOAT16_TYPES:  # Whatever a smaller factor would leave is zero in float16.
        return factor.float()
    return torch.where(factor >= _TINY, factor.float().double(), factor)


def multiply(target: Tensor, factor: Tensor) -> None:
    """`factor` is 0-dim, or has one number for each index of the target's dimension 0."""
    if target.dim() == 0:
        target.mul_(factor.reshape(()))
        return
    # A 0-dim factor would be cast to the target's dtype first.
    column = factor.reshape(-1, *[1] * (target.dim() - 1))
    if target.device.type in devices.FUSING_DEVICES:
        target.mul_(column)
        return
    for start, piece in pieces.cut(target):  # Other devices copy the target to the factor's dtype.
        piece.mul_(column if len(column) == 1 else column[start : start + len(piece)])


def clamp(tensors: list[Tensor], limit: float, device: torch.device) -> None:
    if limit == math.inf:
        return
    fused, others = _split(tensors, device)
    for dtype, group in fused.items():
        held = min(limit, torch.finfo(dtype).max)
        torch._foreach_clamp_min_(group, -held)
        torch._foreach_clamp_max_(group, held)
    for tensor in others:
        held = min(limit, torch.finfo(tensor.dtype).max)
        tensor.clamp_(-held, held)


def _split(
    tensors: list[Tensor], device: torch.device
) -> tuple[dict[torch.dtype, list[Tensor]], list[Tensor]]:
    """The lists that fused operators take, and the other tensors."""
    if device.type not in devices.FUSING_DEVICES:
        return {}, tensors
    views = [pieces.fusable(tensor) for tensor in tensors]
    others = [tensor for tensor, view in zip(tensors, views, strict=True) if view is None]
    return pieces.by_dtype(view for view in views if view is not None), others
