"""The measuring pass, without overflow or underflow.

Where a device has float64 and fused operators, narrower tensors are summed in float64 as they are.
All others are copied piece by piece, and divided by their largest magnitude first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gradclip._backend.portable import devices, pieces

# A fused norm keeps one number for each 65,536 elements of its largest tensor, for every tensor of
# the list. This bound on count * largest size holds that to 32 MiB.
_MOST_FUSED = 2**38


class Summary(NamedTuple):
    """Of some elements: 0-dim tensors of the device's widest dtype."""

    top: Tensor  # NaN if an element is; else infinite if an element is; else finite.
    peak: Tensor  # At orders inf and -inf, the norm.
    ratio: Tensor  # The sum of (|x| / peak)^order. At order 0, the number of non-zero elements.


def measure(
    tensors: list[Tensor | None],
    order: float,
    peak: float | Tensor,
    parts: Tensor | None,
    device: torch.device,
) -> Summary:
    """At least one tensor is not None. `peak` and `parts` are as in MeasureOptions (cpu.hpp)."""
    given_peak = devices.as_wide(peak, device) if needs_peak(order) else None
    norms = _fused_norms(tensors, order, device)
    others = {i: t for i, t in enumerate(tensors) if t is not None and i not in norms}
    # The norm of the tensors' norms is the norm of their elements.
    stacked = [_spread(norms, len(tensors))] if norms else []
    if parts is not None and norms:
        parts.add_(stacked[0].square() if order == 2 else stacked[0])
    if not others:
        norm = torch.linalg.vector_norm(stacked[0], order)
        return Summary(norm, norm, torch.ones_like(norm))
    if parts is None:
        return _summarise([*others.values(), *stacked], order, given_peak)
    each = {i: _summarise([tensor], order, given_peak) for i, tensor in others.items()}
    parts.add_(_parts(each, len(tensors), order))
    return _combine([*each.values(), *(_summarise([t], order, None) for t in stacked)], order)


def needs_peak(order: float) -> bool:
    return order not in (0, 1, 2) and not math.isinf(order)


def _fused_norms(
    tensors: list[Tensor | None], order: float, device: torch.device
) -> dict[int, Tensor]:
    """The norms of those tensors that a fused operator can take, by position."""
    fuses = device.type in devices.FUSING_DEVICES and order in (1, 2, math.inf)
    if not fuses or devices.widest_dtype(device) != torch.float64:
        return {}
    groups: dict[torch.dtype, dict[int, Tensor]] = defaultdict(dict)
    for i, tensor in enumerate(tensors):
        if tensor is None or (tensor.is_complex() and order != 2):
            continue
        dense = pieces.fusable(tensor)
        if dense is not None and (dense.dtype != torch.float64 or order == math.inf):
            groups[dense.dtype][i] = dense
    norms: dict[int, Tensor] = {}
    for group in groups.values():
        positions = sorted(group, key=lambda i: group[i].numel(), reverse=True)
        while positions:
            count = max(_MOST_FUSED // group[positions[0]].numel(), 1)
            batch, positions = positions[:count], positions[count:]
            found = torch._foreach_norm([group[i] for i in batch], order, dtype=torch.float64)
            norms.update(zip(batch, found, strict=True))
    return norms


def _spread(values: dict[int, Tensor], length: int) -> Tensor:
    """0-dim tensors in their positions among zeros. An index tensor would come from the host."""
    if len(values) < length:
        values = dict.fromkeys(range(length), next(iter(values.values())).new_zeros(())) | values
    return torch.stack([values[i] for i in range(length)])


def _parts(each: dict[int, Summary], length: int, order: float) -> Tensor:
    tops, peaks, ratios = (
        _spread(dict(zip(each, field, strict=True)), length)
        for field in zip(*each.values(), strict=True)
    )
    values = (peaks * ratios * peaks ** (order - 1)) if order in (1, 2) else tops
    ceiling = min(torch.finfo(tops.dtype).max / 2**20, 2.0**960)  # Leaves room to add up ranks.
    return torch.where(tops.isfinite(), values.clamp(max=ceiling), tops)


def _summarise(tensors: list[Tensor], order: float, given_peak: Tensor | None) -> Summary:
    return _combine([_summarise_pack(pack, order, given_peak) for pack in _packs(tensors)], order)


def _packs(tensors: list[Tensor]) -> Iterator[list[Tensor]]:
    """Lists that fit in one piece: large tensors are cut, and small ones put together."""
    joinable = []
    for tensor in tensors:
        joins = devices.is_plain(tensor) and not devices.is_lazy(tensor.device)
        for _, piece in pieces.cut(tensor):
            if joins and piece.is_contiguous():
                joinable.append(piece)
            else:
                yield [piece]
    for group in pieces.by_dtype(joinable).values():
        yield from pieces.packs(group, pieces.piece_size(group[0]))


def magnitudes_of(pack: list[Tensor]) -> Tensor:
    """A new tensor of the device's widest dtype. One tensor keeps its shape."""
    alone = len(pack) == 1
    values = pack[0] if alone else torch.cat([piece.view(-1) for piece in pack])
    wide = devices.widest_dtype(values.device)
    if not values.is_complex():
        return values.to(wide, copy=alone).abs_()
    real, imaginary = values.real.to(wide), values.imag.to(wide)
    # hypot alone would hide a NaN beside an infinity.
    return torch.hypot(real, imaginary).masked_fill_(real.isnan() | imaginary.isnan(), math.nan)


def _largest(values: Tensor) -> Tensor:
    top = values.max()  # Not amax(), which on XLA reduces over no dimension.
    if devices.is_lazy(values.device) or values.dtype == torch.float32:
        return torch.where(values.isnan().any(), math.nan, top)  # XLA's max() loses NaN.
    return top


def _summarise_pack(pack: list[Tensor], order: float, given_peak: Tensor | None) -> Summary:
    magnitudes = magnitudes_of(pack)
    top = pieces.unwrapped(_largest(magnitudes))
    if math.isinf(order):
        peak = top if order > 0 else pieces.unwrapped(magnitudes.min())
        return Summary(top, peak, torch.ones_like(top))
    if order == 0:
        return Summary(top, torch.ones_like(top), pieces.unwrapped(magnitudes.ne_(0).sum()))
    tiny = torch.finfo(top.dtype).tiny
    peak = top.clamp(tiny, 1 / tiny) if given_peak is None else given_peak
    return Summary(top, peak, pieces.unwrapped(magnitudes.div_(peak).pow_(order).sum()))


def _combine(summaries: list[Summary], order: float) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    tops, peaks, ratios = (torch.stack(field) for field in zip(*summaries, strict=True))
    peak = peaks.min() if order < 0 else peaks.max()
    if math.isinf(order):
        return Summary(_largest(tops), peak, ratios[0])
    if order in (1, 2):
        ratios = ratios * (peaks / peak) ** order
    return Summary(_largest(tops), peak, ratios.sum())
