"""The measuring pass, which neither overflows nor underflows.

On a device with float64 and fused operators, narrower tensors are summed directly in float64. Every
other tensor is copied one piece at a time, and each piece is divided by its largest magnitude.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gradclip._backend.portable import devices, pieces

# For every tensor of its list, a fused norm allocates one number for each 65,536 elements of the
# largest tensor. This bound on (number of tensors * largest size) keeps that memory to 32 MiB.
_MAX_FUSED_ELEMENTS = 2**38


class Summary(NamedTuple):
    """What a norm needs to know of some elements, as 0-dim tensors of the device's widest dtype.

    Attributes:
        top: NaN if any element is NaN, otherwise infinite if any element is, and otherwise finite.
        peak: The number that the magnitudes were divided by. At orders inf and -inf, the norm.
        ratio: The sum of (|x| / peak)^order. At order 0, the number of non-zero elements.
    """

    top: Tensor
    peak: Tensor
    ratio: Tensor


def measure(
    tensors: list[Tensor | None],
    order: float,
    peak: float | Tensor,
    parts: Tensor | None,
    device: torch.device,
) -> Summary:
    """Returns one summary of all the tensors, at least one of which is not None.

    `peak` and `parts` are as in MeasureOptions (cpu.hpp). Each tensor's own result is added to its
    entry in `parts`, if that is given.
    """
    given_peak = devices.as_wide(peak, device) if needs_peak(order) else None
    fused_norms = _fused_norms(tensors, order, device)
    unfused = {
        position: tensor
        for position, tensor in enumerate(tensors)
        if tensor is not None and position not in fused_norms
    }

    # The norm of several tensors' norms is the norm of all their elements. So from here on, the
    # vector of the fused norms stands for those tensors.
    stand_ins = []
    if fused_norms:
        norm_vector = _stack_by_position(fused_norms, len(tensors))
        if parts is not None:
            parts.add_(norm_vector.square() if order == 2 else norm_vector)
        if not unfused:
            norm = torch.linalg.vector_norm(norm_vector, order)
            return Summary(norm, norm, torch.ones_like(norm))
        stand_ins.append(norm_vector)

    if parts is None:
        return _summarise([*unfused.values(), *stand_ins], order, given_peak)
    summaries = {
        position: _summarise([tensor], order, given_peak) for position, tensor in unfused.items()
    }
    parts.add_(_per_tensor_results(summaries, len(tensors), order))
    of_stand_ins = [_summarise([tensor], order, None) for tensor in stand_ins]
    return _combine([*summaries.values(), *of_stand_ins], order)


def needs_peak(order: float) -> bool:
    """Returns whether this order needs an earlier pass, which finds the number to divide by."""
    return order not in (0, 1, 2) and not math.isinf(order)


def _fused_norms(
    tensors: list[Tensor | None], order: float, device: torch.device
) -> dict[int, Tensor]:
    """Returns the float64 norm of each tensor that a fused operator can take, by position."""
    if device.type not in devices.FUSING_DEVICES or order not in (1, 2, math.inf):
        return {}
    if devices.widest_dtype(device) != torch.float64:
        return {}
    by_dtype: dict[torch.dtype, dict[int, Tensor]] = defaultdict(dict)
    for position, tensor in enumerate(tensors):
        # Only at order 2 does a complex tensor have the norm of its real and imaginary numbers.
        if tensor is None or (tensor.is_complex() and order != 2):
            continue
        view = pieces.fusable_view(tensor)
        # A sum over float64 elements could overflow float64.
        if view is not None and (view.dtype != torch.float64 or order == math.inf):
            by_dtype[view.dtype][position] = view

    norms: dict[int, Tensor] = {}
    for views in by_dtype.values():
        largest_first = sorted(views, key=lambda position: views[position].numel(), reverse=True)
        while largest_first:
            count = max(_MAX_FUSED_ELEMENTS // views[largest_first[0]].numel(), 1)
            positions, largest_first = largest_first[:count], largest_first[count:]
            batch = [views[position] for position in positions]
            batch_norms = torch._foreach_norm(batch, order, dtype=torch.float64)
            norms.update(zip(positions, batch_norms, strict=True))
    return norms


def _stack_by_position(values: dict[int, Tensor], length: int) -> Tensor:
    """Returns a vector with each 0-dim tensor at its position, and zeros elsewhere.

    Scattering them would need an index tensor, which would have to be copied from the host.
    """
    if len(values) == length:
        return torch.stack([values[position] for position in range(length)])
    zero = next(iter(values.values())).new_zeros(())
    return torch.stack([values.get(position, zero) for position in range(length)])


def _per_tensor_results(summaries: dict[int, Summary], length: int, order: float) -> Tensor:
    """Returns each tensor's sum of |x|^order at orders 1 and 2, and otherwise its `top`."""
    tops = _stack_by_position({i: each.top for i, each in summaries.items()}, length)
    peaks = _stack_by_position({i: each.peak for i, each in summaries.items()}, length)
    ratios = _stack_by_position({i: each.ratio for i, each in summaries.items()}, length)
    results = peaks * ratios * peaks ** (order - 1) if order in (1, 2) else tops
    # This ceiling leaves room to add up the results of all ranks.
    ceiling = min(torch.finfo(tops.dtype).max / 2**20, 2.0**960)
    return torch.where(tops.isfinite(), results.clamp(max=ceiling), tops)


def _summarise(tensors: list[Tensor], order: float, given_peak: Tensor | None) -> Summary:
    summaries = [_summarise_batch(batch, order, given_peak) for batch in _batches(tensors)]
    return _combine(summaries, order)


def _batches(tensors: list[Tensor]) -> Iterator[list[Tensor]]:
    """Yields lists that can each be copied at once. It splits large tensors, and joins small."""
    joinable = []
    for tensor in tensors:
        can_join = devices.is_plain(tensor) and not devices.is_lazy(tensor.device)
        for _, piece in pieces.split(tensor):
            if can_join and piece.is_contiguous():
                joinable.append(piece)
            else:
                yield [piece]
    for group in pieces.by_dtype(joinable).values():
        yield from pieces.batches(group, pieces.piece_size(group[0]))


def magnitudes_of(batch: list[Tensor]) -> Tensor:
    """Returns the elements' absolute values, in a new tensor of the device's widest dtype.

    A single tensor keeps its shape. Several are flattened and concatenated.
    """
    is_single = len(batch) == 1
    values = batch[0] if is_single else torch.cat([piece.view(-1) for piece in batch])
    wide = devices.widest_dtype(values.device)
    if not values.is_complex():
        return values.to(wide, copy=is_single).abs_()
    real, imaginary = values.real.to(wide), values.imag.to(wide)
    # hypot alone would hide a NaN that is paired with an infinity.
    return torch.hypot(real, imaginary).masked_fill_(real.isnan() | imaginary.isnan(), math.nan)


def _largest(values: Tensor) -> Tensor:
    """Returns the largest value, or NaN if any value is NaN."""
    largest = values.max()  # On XLA, amax() without arguments would reduce over no dimension.
    if devices.is_lazy(values.device) or values.dtype == torch.float32:
        return torch.where(values.isnan().any(), math.nan, largest)  # XLA's max() loses NaN.
    return largest


def _summarise_batch(batch: list[Tensor], order: float, given_peak: Tensor | None) -> Summary:
    magnitudes = magnitudes_of(batch)
    top = pieces.as_plain_tensor(_largest(magnitudes))
    if order == math.inf:
        return Summary(top, top, torch.ones_like(top))
    if order == -math.inf:
        return Summary(top, pieces.as_plain_tensor(magnitudes.min()), torch.ones_like(top))
    if order == 0:
        return Summary(top, torch.ones_like(top), pieces.as_plain_tensor(magnitudes.ne_(0).sum()))
    peak = given_peak
    if peak is None:
        tiny = torch.finfo(top.dtype).tiny
        peak = top.clamp(tiny, 1 / tiny)
    return Summary(top, peak, pieces.as_plain_tensor(magnitudes.div_(peak).pow_(order).sum()))


def _combine(summaries: list[Summary], order: float) -> Summary:
    """Returns the summary of all the elements that `summaries` describe."""
    if len(summaries) == 1:
        return summaries[0]
    tops = torch.stack([summary.top for summary in summaries])
    peaks = torch.stack([summary.peak for summary in summaries])
    ratios = torch.stack([summary.ratio for summary in summaries])
    peak = peaks.min() if order < 0 else peaks.max()
    if math.isinf(order):
        return Summary(_largest(tops), peak, ratios[0])
    if order in (1, 2):  # At any other order, all the summaries have the same peak.
        ratios = ratios * (peaks / peak) ** order
    return Summary(_largest(tops), peak, ratios.sum())
