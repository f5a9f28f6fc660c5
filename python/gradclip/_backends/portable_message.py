"""The message between ranks (partial_norm.hpp), written and read in torch operations.

Reading repeats `estimate` and `decide` of the C++ core, so that ranks on different paths agree.
"""

import math

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends.base import Question, Verdict, as_tensor, widest_dtype

# For each float dtype: the integer of its width, its fraction bits, and its exponent bias.
_FORMATS = {torch.float32: (torch.int32, 23, 127), torch.float64: (torch.int64, 52, 1023)}
_LIMBS = _native.WORDS - _native.FIRST_LIMB
_KEY_MAX = 2**63 - 1
_KEY_INF = 0x7FF << 52
_KEY_REBIAS = (1023 - 127) << 52


def _split(value: Tensor) -> tuple[Tensor, Tensor]:
    """Integers such that value = significand * 2^exponent."""
    integer, fraction, bias = _FORMATS[value.dtype]
    bits = value.view(integer).long()
    field = (bits // 2**fraction).clamp(min=1)
    return bits - (field - 1) * 2**fraction, field - bias - fraction


def _power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    integer, fraction, bias = _FORMATS[dtype]
    return ((exponent.clamp(1 - bias, bias) + bias) * 2**fraction).to(integer).view(dtype)


def _key(value: Tensor, order: float) -> Tensor:
    bits = value.view(_FORMATS[value.dtype][0]).long()
    if value.dtype == torch.float32:
        normal = torch.where(bits < 2**23, 0, bits * 2**29 + _KEY_REBIAS)
        bits = torch.where(value.isinf(), _KEY_INF, normal)
    return torch.where(value.isnan(), 0, bits if order > 0 else _KEY_MAX - bits)


def _from_key(key: Tensor, order: float, dtype: torch.dtype) -> Tensor:
    bits = key if order > 0 else torch.where(key == 0, key, _KEY_MAX - key)
    if dtype == torch.float32:
        bits = ((bits - _KEY_REBIAS) // 2**29).clamp(0, 0xFF << 23).int()
    return bits.view(dtype)


def _limbs(peak: Tensor, ratio: Tensor, power: int) -> Tensor:
    """peak^power * ratio, to 31 bits."""
    fraction = _FORMATS[peak.dtype][1]
    significand, exponent = _split(peak.nan_to_num(0.0, 0.0))
    rest = (significand.to(peak.dtype) * 2.0**-fraction) ** power * ratio.nan_to_num(0.0, 0.0)
    digits, low = _split(rest)
    dropped = max(fraction - 30, 0)
    bit = (power * (exponent + fraction) + low + dropped + 32 * _native.UNIT_LIMB).clamp(min=0)
    value = digits // 2**dropped * _power_of_two(bit % 32, torch.float32).long()
    offsets = torch.arange(_LIMBS, device=peak.device) - bit // 32
    return (offsets == 0) * (value % 2**32) + (offsets == 1) * (value // 2**32)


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
    top = (positions * (limbs != 0)).amax()
    wanted = positions - top == torch.arange(-3, 1, device=message.device).unsqueeze(1)
    value, *higher = (wanted * limbs).sum(1).to(dtype).unbind()
    for limb in higher:
        value = value * 2.0**-32 + limb
    exponent = (top - _native.UNIT_LIMB) * (16 if order == 2 else 32)
    bias = _FORMATS[dtype][2]
    held = exponent.clamp(1 - bias, bias)
    peak = _power_of_two(held, dtype)
    root = (value.sqrt() if order == 2 else value) * _power_of_two(exponent - held, dtype)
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
    huge = 2.0 ** (_FORMATS[dtype][2] // 2)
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
