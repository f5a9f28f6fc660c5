"""Takes floats apart and puts them together, exactly, in torch's operators.

Most devices can view a float as an integer. Lazy devices use arithmetic instead, because such a
view makes XLA fall back to the host. Integers are shifted and never divided, because XLA divides
them in floating point.
"""

import math

import torch
from torch import Tensor

from gradclip._backend.portable import devices

FRACTION_BITS = {torch.float32: 23, torch.float64: 52}
EXPONENT_BIAS = {torch.float32: 127, torch.float64: 1023}
SAME_SIZE_INTEGER = {torch.float32: torch.int32, torch.float64: torch.int64}

_FLOAT64_INFINITY_BITS = 0x7FF << 52


def clamp_to_normal_range(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    """Clamps an integer exponent to those of the dtype's normal numbers."""
    return exponent.clamp(1 - EXPONENT_BIAS[dtype], EXPONENT_BIAS[dtype])


def power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns 2^exponent, with the exponent clamped to the dtype's normal range."""
    exponent = clamp_to_normal_range(exponent, dtype)
    if not devices.is_lazy(exponent.device):
        bits = (exponent + EXPONENT_BIAS[dtype]) << FRACTION_BITS[dtype]
        return bits.to(SAME_SIZE_INTEGER[dtype]).view(dtype)
    # A lazy device has only float32, whose exponents have seven bits.
    result = torch.ones_like(exponent, dtype=dtype)
    for bit in (1, 2, 4, 8, 16, 32, 64):
        multiplied = torch.where(exponent < 0, result * 2.0**-bit, result * 2.0**bit)
        result = torch.where((exponent.abs() & bit) != 0, multiplied, result)
    return result


def split(value: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the integers for which a finite magnitude equals significand * 2^exponent."""
    if devices.is_lazy(value.device):
        return _split_by_arithmetic(value)
    fraction_bits = FRACTION_BITS[value.dtype]
    bits = value.view(SAME_SIZE_INTEGER[value.dtype]).long()
    # Subtracting one less than the exponent field leaves a normal number's hidden bit in place.
    field = (bits >> fraction_bits).clamp(min=1) - 1
    significand = bits - field * 2**fraction_bits
    return significand, field - (EXPONENT_BIAS[value.dtype] + fraction_bits - 1)


def _split_by_arithmetic(value: Tensor) -> tuple[Tensor, Tensor]:
    """Does the work of `split` for a float32, without viewing its bits."""
    guess = value.log2().floor().clamp(-126, 126).long()  # This exponent is off by one at most.
    scaled = value * power_of_two(-guess, value.dtype)
    is_too_high = scaled >= 2
    is_too_low = (scaled < 1) & (guess > -126)
    scaled = torch.where(is_too_high, scaled * 0.5, torch.where(is_too_low, scaled * 2, scaled))
    return (scaled * 2.0**23).long(), guess + is_too_high.long() - is_too_low.long() - 23


def float64_bits(value: Tensor) -> Tensor:
    """Returns the bits that a magnitude has as a float64. It must not be NaN.

    A float32 subnormal counts as 0.
    """
    if value.dtype == torch.float64:
        return value.view(torch.int64)
    significand, exponent = split(value.nan_to_num(0.0, 0.0))
    # The significand's leading bit carries into the exponent field, so the bias is one less here.
    normal_bits = (exponent + 23 + 1022) * 2**52 + significand * 2**29
    is_infinite = value.isinf()
    finite_bits = torch.where(significand < 2**23, 0, normal_bits)
    return torch.where(is_infinite, _FLOAT64_INFINITY_BITS, finite_bits)


def from_float64_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """Reverses `float64_bits`. In float32, a value out of the normal range becomes 0 or inf."""
    if dtype == torch.float64:
        return bits.view(dtype)
    exponent = (bits >> 52) - 1023
    fraction = (bits >> 29) & (2**23 - 1)
    value = (1 + fraction.to(dtype) * 2.0**-23) * power_of_two(exponent, dtype)
    return torch.where(exponent > 127, math.inf, torch.where(exponent < -126, 0.0, value))


def round_to_24_bits(value: Tensor) -> Tensor:
    """Rounds a float64 magnitude to float32's precision, ties to even, but keeps its range."""
    bits = value.view(torch.int64)
    rounded_up = bits + (2**28 - 1) + ((bits >> 29) & 1)
    return (rounded_up & -(2**29)).view(torch.float64)
