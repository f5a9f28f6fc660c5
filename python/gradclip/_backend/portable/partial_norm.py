"""Writes and reads the words of a PartialNorm (include/gradclip/partial_norm.hpp).

The reading repeats `estimate_norm` of src/core/decide.hpp step by step, so that ranks on different
paths get the same bits.

A message that no other rank or executor will touch is called private. It holds a `Summary` as it
is, which saves about seventy launches.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gradclip._backend.portable import devices, floats
from gradclip._backend.portable.measuring import Summary, needs_peak

# The positions of the words that this module uses. A refusal is sent in the header instead.
_NAN = 0
_INF = 1
_ROUGH = 4  # The sum is not exact.
_KEY = 5  # At orders inf and -inf, an integer whose maximum over the ranks gives the norm.
_FIRST_LIMB = 6

# A sum is a fixed-point number, with 32 bits in each limb. The unit limb holds the bit for 2^0.
_LIMB_COUNT = 136
_UNIT_LIMB = 68
WORDS = _FIRST_LIMB + _LIMB_COUNT

_LARGEST_KEY = 2**63 - 1


class Norms(NamedTuple):
    """Several norms. Each is value * unit, a product that may overflow where its factors do not.

    Attributes:
        nonfinite: Marks each norm that has a NaN or infinite element. It may be None, unless the
            flags were asked for.
    """

    value: Tensor
    unit: Tensor
    nonfinite: Tensor | None


def add(total: Tensor, summary: Summary | None, order: float, *, flags_only: bool) -> None:
    """Adds a summary to the words in `total`. `summary` is None if there are no elements.

    With `flags_only`, NaN and inf are recorded, but the norm stays as it is.
    """
    zero = total.new_zeros(())
    leading_words = [zero] * _FIRST_LIMB
    if not flags_only:
        leading_words[_ROUGH] = torch.ones_like(zero)
    if summary is not None:
        leading_words[_NAN] = summary.top.isnan().long()
        leading_words[_INF] = (summary.top == math.inf).long()

    if summary is None or flags_only:
        words = torch.stack(leading_words)
    elif math.isinf(order):
        leading_words[_KEY] = _key(summary.peak, order)
        words = torch.stack(leading_words)
    else:
        words = torch.cat([torch.stack(leading_words), _limbs(summary, order)])

    target = total[: len(words)]
    if math.isinf(order):
        target.copy_(torch.maximum(target, words))
    else:
        target.copy_(target + words)


def _key(norm: Tensor, order: float) -> Tensor:
    """Returns an integer that rises with the norm at order inf, and falls with it at -inf."""
    key = floats.float64_bits(norm)
    if order < 0:
        key = _LARGEST_KEY - key
    return key.masked_fill(norm.isnan(), 0)


def _limbs(summary: Summary, order: float) -> Tensor:
    """Returns the summary's sum as limbs. A non-finite sum gives 0, since the flags report it."""
    value = summary.ratio
    unit_bit = 32 * _UNIT_LIMB
    # This is the power of two that each limb's lowest bit stands for.
    limb_exponents = torch.arange(-unit_bit, 32 * _LIMB_COUNT - unit_bit, 32, device=value.device)
    if order in (1, 2):
        # The sum is ratio * peak^order, which could overflow. So only the peak's significand is
        # multiplied in, and its exponent shifts the limbs.
        fraction_bits = floats.FRACTION_BITS[value.dtype]
        peak_significand, peak_exponent = floats.split(summary.peak.nan_to_num(0.0, 0.0))
        value = value * (peak_significand.to(value.dtype) * 2.0**-fraction_bits) ** order
        limb_exponents = limb_exponents - (peak_exponent + fraction_bits) * int(order)
    significand, exponent = floats.split(value.nan_to_num(0.0, 0.0))
    shifts = limb_exponents - exponent
    shifted_right = torch.bitwise_right_shift(significand, shifts.clamp(0, 63))
    return torch.bitwise_left_shift(shifted_right, (-shifts).clamp(0, 32)) & 0xFFFFFFFF


def read(words: Tensor, order: float, peak: float | Tensor) -> Norms:
    """Returns the norm of each row of `words`. Each row is one partial norm."""
    dtype = devices.widest_dtype(words.device)
    has_nan, has_inf = (words[:, : _INF + 1] > 0).unbind(1)
    if math.isinf(order):
        bits = words[:, _KEY].contiguous()
        if order < 0:  # The key 0 means that there were no elements.
            bits = torch.where(bits == 0, bits, _LARGEST_KEY - bits)
        value = floats.from_float64_bits(bits, dtype)
        unit = torch.ones_like(value)
    else:
        value, unit = _estimate(words[:, _FIRST_LIMB:], dtype, take_root=order == 2)
    if needs_peak(order):  # The limbs hold the sum of (|x| / peak)^order.
        ratio = value * unit
        unit = devices.as_wide(peak, words.device).expand(len(words))
        value = (ratio ** (1 / order)).masked_fill((ratio == 0) | (unit == 0) | unit.isinf(), 1)
    if order > 0:
        value = value.masked_fill(has_inf, math.inf)
        unit = unit.masked_fill(has_inf, 1)
    return Norms(value.masked_fill(has_nan, math.nan), unit, has_nan | has_inf)


def _estimate(limbs: Tensor, dtype: torch.dtype, *, take_root: bool) -> tuple[Tensor, Tensor]:
    """Returns each row's sum, or the sum's square root, as a value and a power of two.

    Only the highest non-zero limb and the three below it are read.
    """
    positions = torch.arange(_LIMB_COUNT, device=limbs.device)
    highest = (positions * (limbs != 0)).amax(1)
    wanted = highest[:, None, None] + torch.arange(-3, 1, device=limbs.device)[:, None]
    value, *higher_limbs = ((wanted == positions) * limbs[:, None]).sum(2).to(dtype).unbind(1)
    for limb in higher_limbs:
        value = limb.add(value, alpha=2.0**-32)
    bits_per_limb = 16 if take_root else 32
    exponent = (highest - _UNIT_LIMB) * bits_per_limb
    unit_exponent = floats.clamp_to_normal_range(exponent, dtype)
    if take_root:
        value = value.sqrt()
    value = value * floats.power_of_two(exponent - unit_exponent, dtype)
    return value, floats.power_of_two(unit_exponent, dtype)


def is_private(order: float, device: torch.device, *, alone: bool) -> bool:
    """Returns whether a message is written by `write_private`, and read by `read_private`."""
    return alone and order in (1, 2, math.inf, -math.inf) and not devices.is_lazy(device)


def write_private(total: Tensor, summary: Summary | None, *, flags_only: bool) -> None:
    """Stores the bits of the summary's numbers in the first words of `total`."""
    if summary is None:
        return
    numbers = torch.stack((summary.top,) if flags_only else summary)
    total[: len(numbers)].copy_(numbers.view(floats.SAME_SIZE_INTEGER[numbers.dtype]))


def read_private(words: Tensor, order: float, *, with_flags: bool) -> Norms:
    """Returns the one norm that `write_private` has stored."""
    dtype = devices.widest_dtype(words.device)
    top, peak, ratio = words[:3].to(floats.SAME_SIZE_INTEGER[dtype]).view(dtype).split(1)
    nonfinite = ~(top < math.inf) if with_flags else None
    value = ratio.sqrt() if order == 2 else ratio
    return Norms(value, peak, nonfinite)
