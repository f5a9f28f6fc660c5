"""Takes floats apart and puts them together, exactly, in torch's operators.

Most devices can view a float as an integer. Lazy devices get arithmetic, because such a view sends
XLA to the host. Integers are shifted, never divided: XLA divides them in floating point.
"""

import math

import torch
from torch import Tensor

from gradclip._backend.portable import devices

FRACTION = {torch.float32: 23, torch.float64: 52}
BIAS = {torch.float32: 127, torch.float64: 1023}
INTEGER = {torch.float32: torch.int32, torch.float64: torch.int64}


def power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    """Held within the dtype's normal range."""
    exponent = exponent.clamp(1 - BIAS[dtype], BIAS[dtype])
    if not devices.is_lazy(exponent.device):
        return ((exponent + BIAS[dtype]) << FRACTION[dtype]).to(INTEGER[dtype]).view(dtype)
    result = torch.ones_like(exponent, dtype=dtype)
    for bit in (1, 2, 4, 8, 16, 32, 64):
        moved = torch.where(exponent < 0, result * 2.0**-bit, result * 2.0**bit)
        result = torch.where((exponent.abs() & bit) != 0, moved, result)
    return result


def split(value: Tensor) -> tuple[Tensor, Tensor]:
    """Integers such that a finite magnitude equals significand * 2^exponent."""
    if not devices.is_lazy(value.device):
        fraction = FRACTION[value.dtype]
        bits = value.view(INTEGER[value.dtype]).long()
        field = (bits >> fraction).clamp(min=1) - 1
        return bits - field * 2**fraction, field - (BIAS[value.dtype] + fraction - 1)
    guess = value.log2().floor().clamp(-126, 126).long()  # Off by one at most.
    scaled = value * power_of_two(-guess, value.dtype)
    high, low = scaled >= 2, (scaled < 1) & (guess > -126)
    scaled = torch.where(high, scaled * 0.5, torch.where(low, scaled * 2, scaled))
    return (scaled * 2.0**23).long(), guess + high.long() - low.long() - 23


def float64_bits(value: Tensor) -> Tensor:
    """Of a magnitude that is not NaN. A float32 subnormal counts as 0."""
    if value.dtype == torch.float64:
        return value.view(torch.int64)
    significand, exponent = split(value.nan_to_num(0.0, 0.0))
    normal = (exponent + 23 + 1022) * 2**52 + significand * 2**29
    return torch.where(value.isinf(), 0x7FF << 52, torch.where(significand < 2**23, 0, normal))


def from_float64_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.float64:
        return bits.view(dtype)
    exponent = (bits >> 52) - 1023
    value = (1 + (bits >> 29 & 2**23 - 1).to(dtype) * 2.0**-23) * power_of_two(exponent, dtype)
    return torch.where(exponent > 127, math.inf, torch.where(exponent < -126, 0.0, value))


def to_24_bits(value: Tensor) -> Tensor:
    """A float64 magnitude with float32's precision, ties to even, but with its own range."""
    bits = value.view(torch.int64)
    return ((bits + (2**28 - 1) + (bits >> 29 & 1)) & -(2**29)).view(torch.float64)
