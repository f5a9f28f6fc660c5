"""Turns an all-reduced message into the norm and each group's clip factor.

This repeats src/core/fixed_limits.hpp in torch's operators. Unless a comment says otherwise, each
tensor here has one entry for each group of parameters.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradclip._backend.portable import devices, floats, header, partial_norm, pieces
from gradclip._backend.portable.partial_norm import Norms

_FLOAT32_MAX = torch.finfo(torch.float32).max
_FLOAT16_MAX = 65504


class _Factors(NamedTuple):
    """Clip factors, each of which is the product of `fine` and `coarse`.

    On a device without float64, a single number could underflow. With float64, `coarse` is None.
    """

    fine: Tensor
    coarse: Tensor | None

    def set_to_one_(self, mask: Tensor) -> None:
        self.fine.masked_fill_(mask, 1)
        if self.coarse is not None:
            self.coarse.masked_fill_(mask, 1)

    def product(self) -> Tensor:
        if self.coarse is None:
            return self.fine
        return self.fine * self.coarse

    def as_pairs(self) -> Tensor:
        """Returns two numbers for each group, as in DeviceDecision::factors."""
        coarse = torch.ones_like(self.fine) if self.coarse is None else self.coarse
        return torch.stack([self.fine, coarse], 1).view(-1)


def decide(
    message: Tensor,
    order: float,
    groups: Sequence[tuple[float, float, bool]],
    *,
    float64: bool,
    skips: bool,
    tolerance: float,
    schedule: int,
    shared: bool,
    peak: float | Tensor,
    loss_scale: float | Tensor,
    alone: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    """Decides a step on the message's device. This is `Device::decide` of executor.hpp.

    Args:
        message: The header, followed by one partial norm for each group.
        order: The order of the norm.
        groups: Each group's ``max_norm`` and ``eps``, and whether it is left out of the total norm.
        float64: Keep the total norm in float64.
        skips: A non-finite gradient skips the step, and gives the factor 1 in place of NaN.
        tolerance: If the gradients have not changed since they were clipped, a norm passes that is
            up to this fraction above its limit.
        schedule: This rank's digest of its settings.
        shared: The message has been reduced across ranks, so their settings are compared.
        peak: The number that the magnitudes were divided by, at an order that needs one.
        loss_scale: The scale that the gradients carry.
        alone: The same value that `TorchExecutor.measure` was given.

    Returns:
        The fields of a DeviceDecision: the factors, the wide norm, the norm, the divisor and the
        skip flag. The last two are None unless `skips` is true.
    """
    limits, epsilons, exempt = zip(*groups, strict=True)
    count, device = len(groups), message.device
    is_private = partial_norm.is_private(order, device, alone=alone)
    norms = _read_norms(message, order, exempt, peak, is_private=is_private, with_flags=skips)
    scaled_norms = norms.value * norms.unit  # These still carry the loss scale.
    if scaled_norms.dtype == torch.float64 and not float64:
        scaled_norms = _round_to_float32(scaled_norms, also_beyond_range=not is_private)

    scale = None
    if isinstance(loss_scale, Tensor):
        scale = loss_scale = devices.as_wide(loss_scale, device)
    elif loss_scale != 1:
        scale = devices.as_wide(loss_scale, device)
    is_refused = header.is_refused(message, schedule, loss_scale, shared=shared)
    values, wide_norms = norms.value, scaled_norms
    if scale is not None and order != 0:  # The norm of order 0 is a count, which has no scale.
        values = values / scale
        if scaled_norms.dtype == torch.float64:
            wide_norms = scaled_norms / scale
        else:  # `scaled_norms` may have overflowed float32, although the unscaled norms do not.
            wide_norms = values * norms.unit

    group_norms = wide_norms[:count]
    factors = _clip_factors(group_norms, values[:count], norms.unit[:count], limits, epsilons)
    if tolerance:
        tolerated = _per_group([limit * (1 + tolerance) for limit in limits], device)
        factors.set_to_one_((group_norms <= tolerated) & (message[header.CHANGED] == 0))

    skip = None
    if skips and norms.nonfinite is not None:
        must_skip = norms.nonfinite[:count]
        if wide_norms.dtype == torch.float64 and not all(exempt):
            must_skip = must_skip | _overflows_float64(group_norms, exempt)
        if scale is not None:
            applied = factors.product() / scale
            must_skip = must_skip | _may_overflow(message, scaled_norms[:count], applied)
        if count > 1:
            must_skip = must_skip.any(0, keepdim=True)
        skip = must_skip | is_refused
        factors.set_to_one_(skip)
    if scale is not None:  # A skipped step is still unscaled.
        factors = _Factors(factors.fine / scale, factors.coarse)
    if skip is None or scale is not None:  # Otherwise `skip` has already covered a refusal.
        factors.set_to_one_(is_refused)

    # A private message has only one group, and no separate entry for the total.
    total = torch.zeros_like(wide_norms) if is_private and exempt[0] else wide_norms[-1:]
    total = total.masked_fill(is_refused, math.nan)
    norm = total
    if not float64:
        norm = total.float()
        if scale is not None:
            norm = norm.masked_fill(total > _FLOAT32_MAX, math.inf)
    if skip is None:
        return factors.as_pairs(), total, norm, None, None
    divisor = factors.product()[:1].reciprocal().float()
    return factors.as_pairs(), total, norm, divisor, skip.float()


def factor_for_norm(norm: Tensor, max_norm: float, eps: float) -> Tensor:
    """Returns min(1, max_norm / (norm + eps)) on the norm's device.

    The result is a pair of numbers, as `TorchExecutor.scale` takes it.
    """
    wide = devices.as_wide(pieces.as_plain_tensor(norm.reshape(())), norm.device).reshape(1)
    return _clip_factors(wide, wide, torch.ones_like(wide), [max_norm], [eps]).as_pairs()


def _read_norms(
    message: Tensor,
    order: float,
    exempt: Sequence[bool],
    peak: float | Tensor,
    *,
    is_private: bool,
    with_flags: bool,
) -> Norms:
    """Returns each group's norm, and then the total, unless that is the only group's norm."""
    words = message[header.WORDS : header.WORDS + len(exempt) * partial_norm.WORDS]
    if is_private:
        return partial_norm.read_private(words, order, with_flags=with_flags)
    rows = words.view(len(exempt), partial_norm.WORDS)
    if len(exempt) > 1 or exempt[0]:
        counted = [
            row for row, is_exempt in zip(rows.unbind(), exempt, strict=True) if not is_exempt
        ]
        stacked = torch.stack(counted or [torch.zeros_like(rows[0])])
        total = stacked.amax(0) if math.isinf(order) else stacked.sum(0)
        rows = torch.cat([rows, total[None]])
    return partial_norm.read(rows, order, peak)


def _round_to_float32(norms: Tensor, *, also_beyond_range: bool) -> Tensor:
    """Rounds float64 norms to float32's precision, as `round_norm` of decide.hpp does.

    A norm that is too large for float32 is rounded only if `also_beyond_range` is true.
    """
    is_in_range = norms.clamp(2.0**-151, _FLOAT32_MAX) == norms
    rounded = torch.where(is_in_range, norms.float(), norms)
    if not also_beyond_range:
        return rounded
    return torch.where(norms > _FLOAT32_MAX, floats.round_to_24_bits(norms), rounded)


def _per_group(values: Sequence[float], device: torch.device) -> Tensor:
    """Returns the numbers as a tensor, without a copy from the host. Equal numbers become one."""
    if len(set(values)) == 1:
        return devices.as_wide(values[0], device)
    return torch.stack([devices.as_wide(value, device) for value in values])


def _overflows_float64(norms: Tensor, exempt: Sequence[bool]) -> Tensor:
    """Marks each norm from which no factor follows. An exempt group is never marked."""
    infinities = [math.nan if is_exempt else math.inf for is_exempt in exempt]
    return norms == _per_group(infinities, norms.device)


def _clip_factors(
    norms: Tensor, values: Tensor, units: Tensor, limits: Sequence[float], epsilons: Sequence[float]
) -> _Factors:
    """Returns min(1, limit / (norm + eps)), as `factor_for` of decide.hpp does.

    Each norm is also given as value * unit, which is used where the norm itself has overflowed.
    """
    if min(limits) == math.inf:
        return _Factors(torch.ones_like(norms), None)
    largest = torch.finfo(norms.dtype).max
    held_limits = [each if each == math.inf else min(each, largest) for each in limits]
    limit = _per_group(held_limits, norms.device)
    if len(set(epsilons)) == 1:
        denominator = norms + epsilons[0]
    else:
        denominator = norms + _per_group(epsilons, norms.device)

    quotient = limit / denominator
    if norms.dtype == torch.float64:
        fine = torch.where(denominator == math.inf, limit / values / units, quotient)
        factors = _Factors(fine, None)
    else:
        # A factor is split in two if it is too small for float32, with room for a loss scale.
        fits = ~(quotient < 2.0**-100) | (limit == 0)
        coarse = denominator.clamp(1, 2.0**126).reciprocal().masked_fill_(fits, 1)
        rest = torch.where(denominator == math.inf, units * coarse * values, denominator * coarse)
        factors = _Factors(limit / rest, coarse)

    is_within_limit = denominator <= limit
    if math.inf in limits:  # Without a limit, even a NaN norm gives the factor 1.
        is_within_limit = is_within_limit | (limit == math.inf)
    factors.set_to_one_(is_within_limit)
    return factors


def _may_overflow(message: Tensor, norms: Tensor, factors: Tensor) -> Tensor:
    """Marks each group in which the factor could make an element overflow.

    That takes a factor above 1, as under a loss scale below 1.
    """
    new_norms = norms * factors
    overflows_float16 = (message[header.FLOAT16] > 0) & (new_norms > _FLOAT16_MAX)
    return (factors > 1) & (overflows_float16 | (new_norms > torch.finfo(torch.bfloat16).max))
