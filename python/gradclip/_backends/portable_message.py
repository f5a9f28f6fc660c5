"""The message between ranks (partial_norm.hpp), written and read in torch operations.

Reading repeats `estimate` and `decide` of the C++ core, so that ranks on different paths agree.
"""

import math

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends.base import Question, Verdict, as_tensor, widest_dtype
from gradclip._backends.portable_floats import (
    BIAS,
    FRACTION,
    float64_bits,
    from_float64_bits,
    power_of_two,
    split,
)

_LIMBS = _native.WORDS - _native.FIRST_LIMB
_KEY_MAX = 2**63 - 1


def _key(value: Tensor, order: float) -> Tensor:
    bits = float64_bits(value)
    return torch.where(value.isnan(), 0, bits if order > 0 else _KEY_MAX - bits)


def _from_key(key: Tensor, order: float, dtype: torch.dtype) -> Tensor:
    bits = key if order > 0 else torch.where(key == 0, key, _KEY_MAX - key)
    return from_float64_bits(bits, dtype)


def _limbs(peak: Tensor, ratio: Tensor, power: int) -> Tensor:
    """peak^power * ratio, to 31 bits."""
    fraction = FRACTION[peak.dtype]
    significand, exponent = split(peak.nan_to_num(0.0, 0.0))
    rest = (significand.to(peak.dtype) * 2.0**-fraction) ** power * ratio.nan_to_num(0.0, 0.0)
    digits, low = split(rest)
    dropped = max(fraction - 30, 0)
    bit = (power * (exponent + fraction) + low + dropped + 32 * _native.UNIT_LIMB).clamp(min=0)
    value = (digits >> dropped) * power_of_two(bit & 31, peak.dtype).long()
    offsets = torch.arange(_LIMBS, device=peak.device) - (bit >> 5)
    return (offsets == 0) * (value & 0xFFFFFFFF) + (offsets == 1) * (value >> 32)


def encode(
    measured: tuple[Tensor, Tensor, Tensor] | None, question: Question, device: torch.device
) -> Tensor:
    """`measured` is each tensor's top, and one peak and ratio for them all; see Portable."""
    zero = torch.zeros((), dtype=torch.int64, device=device)
    head = [zero] * _native.FIRST_LIMB
    head[_native.ROUGH_WORD] = zero + 1
    limbs = zero.expand(_LIMBS)
    if measured is not None:
        tops, peak, ratio = measured
        head[_native.NAN_WORD] = tops.isnan().any().long()
        head[_native.INF_WORD] = tops.isinf().any().long()
        if math.isinf(question.order):
            head[_native.KEY_WORD] = _key(peak, question.order)
        else:
            limbs = _limbs(peak, ratio, int(question.order) if question.order in (1, 2) else 0)
    return torch.cat([torch.stack(head), limbs])


def _decode(message: Tensor, question: Question, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Two numbers whose product is the norm, which itself might overflow."""
    order = question.order
    if math.isinf(order):
        value = _from_key(message[_native.KEY_WORD], order, dtype)
        return value, torch.ones_like(value)
    limbs = message[_native.FIRST_LIMB :]
    positions = torch.arange(_LIMBS, device=message.device)
    top = (positions * (limbs != 0)).max()
    wanted = positions - top == torch.arange(-3, 1, device=message.device).unsqueeze(1)
    value, *higher = (wanted * limbs).sum(1).to(dtype).unbind()
    for limb in higher:
        value = value * 2.0**-32 + limb
    exponent = (top - _native.UNIT_LIMB) * (16 if order == 2 else 32)
    bias = BIAS[dtype]
    held = exponent.clamp(1 - bias, bias)
    peak = power_of_two(held, dtype)
    root = (value.sqrt() if order == 2 else value) * power_of_two(exponent - held, dtype)
    if order in (0, 1, 2):
        return peak, root
    root = torch.where(root == 0, 1.0, (peak * root) ** (1 / order))
    return as_tensor(question.peak, message.device), root


def finish(message: Tensor, question: Question) -> Verdict:
    dtype = widest_dtype(message.device)
    nan, inf, refused = (
        message[word] > 0 for word in (_native.NAN_WORD, _native.INF_WORD, _native.REFUSED_WORD)
    )
    peak, root = _decode(message, question, dtype)
    if question.order > 0:
        root = torch.where(inf, math.inf, root)
        peak = torch.where(inf, 1.0, peak)
    root = torch.where(nan | refused, math.nan, root)
    wide = peak * root
    norm = wide if question.float64 else wide.float()
    # A norm past the dtype's range is compared, and divided by, in units of 1 / coarse.
    huge = 2.0 ** (BIAS[dtype] // 2)
    coarse = torch.where(peak > huge, 1 / huge, torch.ones_like(peak))
    in_range = (norm > 0) & norm.isfinite()
    wide = torch.where(in_range, norm.to(dtype), wide)
    skip = nan | inf | refused
    if question.max_norm == math.inf:
        return Verdict(norm, wide, (), skip)
    bound = torch.where(in_range, wide * coarse, peak * coarse * root) + question.eps * coarse
    limit = as_tensor(min(question.max_norm, torch.finfo(dtype).max), message.device)
    leave = (bound <= limit * coarse) | refused
    coarse, fine = torch.where(leave, 1.0, coarse), torch.where(leave, 1.0, limit / bound)
    return Verdict(norm, wide, (coarse * fine,) if dtype == torch.float64 else (coarse, fine), skip)
