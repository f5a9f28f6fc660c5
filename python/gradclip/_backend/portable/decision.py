"""From a combined message to each group's factor: src/core/fixed_limits.hpp, in torch's operators.

Tensors here have one entry for each group. A factor is two of them, `fine` and `coarse`, to be
multiplied together. With float64, which has room for any factor, `coarse` is None.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradclip._backend.portable import devices, floats, header, partial_norm, pieces
from gradclip._backend.portable.partial_norm import Norms

_FLOAT32 = torch.finfo(torch.float32)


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
    """The fields of a DeviceDecision, from those of FixedLimits (both in executor.hpp).

    A group is (max_norm, eps, exempt). Unless `skips`, the last two results are None. `alone` is as
    it was given to `measure`.
    """
    limits, epsilons, exempt = zip(*groups, strict=True)
    count, device = len(groups), message.device
    private = partial_norm.is_private(alone, order, device)
    norms = _read(message, order, exempt, peak, private, skips)
    scaled = norms.value * norms.unit
    if scaled.dtype == torch.float64 and not float64:
        scaled = _on_float32_grid(scaled, exactly=not private)

    scale = None
    if isinstance(loss_scale, Tensor):
        scale = loss_scale = devices.as_wide(loss_scale, device)
    elif loss_scale != 1:
        scale = devices.as_wide(loss_scale, device)
    refused = header.is_refused(message, schedule, shared, loss_scale)
    value, wide = norms.value, scaled
    if scale is not None and order != 0:
        value = value / scale
        wide = scaled / scale if scaled.dtype == torch.float64 else value * norms.unit

    fine, coarse = _factor(wide[:count], value[:count], norms.unit[:count], limits, epsilons)
    if tolerance:
        near = wide[:count] <= _column([limit * (1 + tolerance) for limit in limits], wide)
        _set_to_one(fine, coarse, near & (message[header.CHANGED] == 0))
    skip = None
    if norms.nonfinite is not None and skips:
        forbids = norms.nonfinite[:count]
        if wide.dtype == torch.float64 and not all(exempt):
            forbids = forbids | (wide[:count] == _column(_ceilings(exempt), wide))
        if scale is not None:
            applied = _product(fine, coarse) / scale
            forbids = forbids | _may_overflow(message, scaled[:count], applied)
        skip = (forbids.any(0, keepdim=True) if count > 1 else forbids) | refused
        _set_to_one(fine, coarse, skip)
    if scale is not None:
        fine = fine / scale
    if skip is None or scale is not None:
        _set_to_one(fine, coarse, refused)

    total = torch.zeros_like(wide) if private and exempt[0] else wide[-1:]
    total = total.masked_fill(refused, math.nan)
    norm = total if float64 else total.float()
    if scale is not None and not float64:
        norm = norm.masked_fill(total > _FLOAT32.max, math.inf)
    if skip is None:
        return _pairs(fine, coarse), total, norm, None, None
    divisor = _product(fine, coarse)[:1].reciprocal().float()
    return _pairs(fine, coarse), total, norm, divisor, skip.float()


def factor_for_norm(norm: Tensor, max_norm: float, eps: float) -> Tensor:
    """min(1, max_norm / (norm + eps)) as a pair for `TorchExecutor.scale`, on the norm's device."""
    wide = devices.as_wide(pieces.unwrapped(norm.reshape(())), norm.device).reshape(1)
    return _pairs(*_factor(wide, wide, torch.ones_like(wide), [max_norm], [eps]))


def _read(
    message: Tensor,
    order: float,
    exempt: Sequence[bool],
    peak: float | Tensor,
    private: bool,
    skips: bool,
) -> Norms:
    """Each group's norm. The last entry is the total, which for one group is no further entry."""
    words = message[header.WORDS : header.WORDS + len(exempt) * partial_norm.WORDS]
    if private:
        return partial_norm.read_private(words, order, with_flags=skips)
    rows = words.view(len(exempt), partial_norm.WORDS)
    if len(exempt) > 1 or exempt[0]:
        counted = [row for row, left_out in zip(rows.unbind(), exempt, strict=True) if not left_out]
        stacked = torch.stack(counted or [torch.zeros_like(rows[0])])
        total = stacked.amax(0) if math.isinf(order) else stacked.sum(0)
        rows = torch.cat([rows, total[None]])
    return partial_norm.read(rows, order, peak)


def _on_float32_grid(norms: Tensor, exactly: bool) -> Tensor:
    """`round_norm` of decide.hpp. Unless `exactly`, a norm past float32's range stays as it is."""
    rounded = torch.where(norms.clamp(2.0**-151, _FLOAT32.max) == norms, norms.float(), norms)
    if not exactly:
        return rounded
    return torch.where(norms > _FLOAT32.max, floats.to_24_bits(norms), rounded)


def _column(values: Sequence[float], like: Tensor) -> Tensor:
    """One number for each group, or one for all, without a copy from host memory."""
    if len(set(values)) == 1:
        return devices.as_wide(values[0], like.device)
    return torch.stack([devices.as_wide(value, like.device) for value in values])


def _ceilings(exempt: Sequence[bool]) -> list[float]:
    """No factor follows from a norm past float64's range. An exempt group's is never reached."""
    return [math.nan if left_out else math.inf for left_out in exempt]


def _factor(
    norm: Tensor, value: Tensor, unit: Tensor, limits: Sequence[float], epsilons: Sequence[float]
) -> tuple[Tensor, Tensor | None]:
    """`factor_for` of decide.hpp. Where `norm` has overflowed, value * unit still tells it."""
    if min(limits) == math.inf:
        return torch.ones_like(norm), None
    largest = torch.finfo(norm.dtype).max
    limit = _column([x if x == math.inf else min(x, largest) for x in limits], norm)
    eps = epsilons[0] if len(set(epsilons)) == 1 else _column(epsilons, norm)
    bound = norm + eps
    fine, coarse = limit / bound, None
    if norm.dtype == torch.float64:
        fine = torch.where(bound == math.inf, limit / value / unit, fine)
    else:
        # A factor too small for float32, with room for a loss scale, is applied in two steps.
        direct = ~(fine < 2.0**-100) | (limit == 0)
        coarse = bound.clamp(1, 2.0**126).reciprocal().masked_fill_(direct, 1)
        reduced = torch.where(bound == math.inf, unit * coarse * value, bound * coarse)
        fine = limit / reduced
    passes = bound <= limit
    _set_to_one(fine, coarse, passes | (limit == math.inf) if math.inf in limits else passes)
    return fine, coarse


def _may_overflow(message: Tensor, norm: Tensor, factor: Tensor) -> Tensor:
    """Whether an element could overflow when multiplied, as under a loss scale below 1."""
    reach = norm * factor
    half = (message[header.FLOAT16] > 0) & (reach > 65504)
    return (factor > 1) & (half | (reach > torch.finfo(torch.bfloat16).max))


def _set_to_one(fine: Tensor, coarse: Tensor | None, where: Tensor) -> None:
    fine.masked_fill_(where, 1)
    if coarse is not None:
        coarse.masked_fill_(where, 1)


def _product(fine: Tensor, coarse: Tensor | None) -> Tensor:
    return fine if coarse is None else fine * coarse


def _pairs(fine: Tensor, coarse: Tensor | None) -> Tensor:
    return torch.stack([fine, torch.ones_like(fine) if coarse is None else coarse], 1).view(-1)
