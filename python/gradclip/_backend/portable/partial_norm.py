"""The words of a PartialNorm (include/gradclip/partial_norm.hpp), written and read by torch.

Reading repeats `estimate_norm` of src/core/decide.hpp step by step, so that ranks on different
paths get the same bits.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gradclip._backend.portable import devices, floats
from gradclip._backend.portable.measuring import Summary, needs_peak

_NAN, _INF, _ROUGH, _KEY, _FIRST_LIMB = 0, 1, 4, 5, 6  # A refusal travels in the header.
_UNIT_LIMB, _LIMBS = 68, 136
WORDS = _FIRST_LIMB + _LIMBS
_KEY_MAX = 2**63 - 1


class Norms(NamedTuple):
    """One entry for each partial norm. The norm is value * unit, which itself might overflow."""

    value: Tensor
    unit: Tensor
    nonfinite: Tensor | None  # An element is NaN or infinite. None unless it was asked for.


def add(total: Tensor, summary: Summary | None, order: float, flags_only: bool) -> None:
    """Combines `summary`, which is None for no elements, into the words `total`."""
    zero = total.new_zeros(())
    head = [zero] * _FIRST_LIMB
    if not flags_only:
        head[_ROUGH] = torch.ones_like(zero)
    if summary is not None:
        head[_NAN] = summary.top.isnan().long()
        head[_INF] = (summary.top == math.inf).long()
    counted = None if flags_only else summary
    if counted is not None and math.isinf(order):
        bits = floats.float64_bits(counted.peak)
        head[_KEY] = (bits if order > 0 else _KEY_MAX - bits).masked_fill(counted.peak.isnan(), 0)
    words = torch.stack(head)
    if counted is not None and not math.isinf(order):
        words = torch.cat([words, _limbs(counted, order)])
    target = total[: len(words)]
    target.copy_(torch.maximum(target, words) if math.isinf(order) else target + words)


def _limbs(summary: Summary, order: float) -> Tensor:
    """The sum that the message carries at this order; 0 if it is not finite, as the flags say."""
    rest, bit = summary.ratio, 32 * _UNIT_LIMB
    positions = torch.arange(-bit, 32 * _LIMBS - bit, 32, device=rest.device)
    if order in (1, 2):
        fraction = floats.FRACTION[rest.dtype]
        significand, exponent = floats.split(summary.peak.nan_to_num(0.0, 0.0))
        rest = rest * (significand.to(rest.dtype) * 2.0**-fraction) ** order
        positions = positions - (exponent + fraction) * int(order)
    digits, lowest = floats.split(rest.nan_to_num(0.0, 0.0))
    shifts = positions - lowest
    above = torch.bitwise_right_shift(digits, shifts.clamp(0, 63))
    return torch.bitwise_left_shift(above, (-shifts).clamp(0, 32)) & 0xFFFFFFFF


def read(words: Tensor, order: float, peak: float | Tensor) -> Norms:
    """`words` has one partial norm in each row."""
    dtype = devices.widest_dtype(words.device)
    nan, inf = (words[:, : _INF + 1] > 0).unbind(1)
    if math.isinf(order):
        key = words[:, _KEY].contiguous()
        bits = key if order > 0 else torch.where(key == 0, key, _KEY_MAX - key)
        value = floats.from_float64_bits(bits, dtype)
        unit = torch.ones_like(value)
    else:
        value, unit = _estimate(words[:, _FIRST_LIMB:], order == 2, dtype)
    if needs_peak(order):
        total, unit = value * unit, devices.as_wide(peak, words.device).expand(len(words))
        value = (total ** (1 / order)).masked_fill((total == 0) | (unit == 0) | unit.isinf(), 1)
    if order > 0:
        value, unit = value.masked_fill(inf, math.inf), unit.masked_fill(inf, 1)
    return Norms(value.masked_fill(nan, math.nan), unit, nan | inf)


def _estimate(limbs: Tensor, root: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each row's sum, or its square root, from the top four limbs: a value and a power of two."""
    positions = torch.arange(_LIMBS, device=limbs.device)
    top = (positions * (limbs != 0)).amax(1)
    wanted = top[:, None, None] + torch.arange(-3, 1, device=limbs.device)[:, None] == positions
    value, *higher = (wanted * limbs[:, None]).sum(2).to(dtype).unbind(1)
    for limb in higher:
        value = limb.add(value, alpha=2.0**-32)
    exponent = (top - _UNIT_LIMB) * (16 if root else 32)
    held = exponent.clamp(1 - floats.BIAS[dtype], floats.BIAS[dtype])
    value = (value.sqrt() if root else value) * floats.power_of_two(exponent - held, dtype)
    return value, floats.power_of_two(held, dtype)


def is_private(alone: bool, order: float, device: torch.device) -> bool:
    """Whether the words hold a Summary's own bits, which saves about seventy launches."""
    return alone and order in (1, 2, math.inf, -math.inf) and not devices.is_lazy(device)


def write_private(total: Tensor, summary: Summary | None, flags_only: bool) -> None:
    if summary is not None:
        numbers = torch.stack(summary[:1] if flags_only else summary)
        total[: len(numbers)].copy_(numbers.view(floats.INTEGER[numbers.dtype]))


def read_private(words: Tensor, order: float, with_flags: bool) -> Norms:
    dtype = devices.widest_dtype(words.device)
    top, peak, ratio = words[:3].to(floats.INTEGER[dtype]).view(dtype).split(1)
    nonfinite = ~(top < math.inf) if with_flags else None
    return Norms(ratio.sqrt() if order == 2 else ratio, peak, nonfinite)
