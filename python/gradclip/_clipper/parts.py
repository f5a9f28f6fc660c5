"""Each parameter's own norm, from the pass that gave the total."""

import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from gradclip._backends.base import CPU, Question, widest_dtype
from gradclip._flow.gradients import Gradients
from gradclip._flow.layout import Layout, Share
from gradclip._flow.measure import Meter

ORDERS = (1.0, 2.0, math.inf)  # Those for which a pass keeps parts.


def parts_of(
    meter: Meter,
    layout: Layout,
    gradients: Sequence[Gradients],
    order: float,
    names: list[str] | None,
) -> Tensor:
    """Each parameter's sum of |x|^order, or its largest |x|, over the ranks that share it.

    The pieces of a sharded_over mapping are joined only if there are `names` to match them by,
    since the norm itself lets each rank list different ones.
    """
    shares = [share for each in gradients for share in each.shares or ()]
    local = [_local(meter, each, order, names is not None) for each in gradients]
    parts = local[0] if len(local) == 1 else torch.cat(local)
    axes = layout.meshes + layout.mapped
    joined = [i for i, share in enumerate(shares) if _is_joined(share, names is not None)]
    if names is not None and layout.by_parameter and axes:
        _check_alike(layout, [names[i] for i in joined])
    if not joined or not axes:
        return parts
    largest = order == math.inf
    if largest:
        parts = parts.nan_to_num(math.inf, math.inf)  # Gloo's MAX loses NaN.
    if len(joined) == len(shares):
        return layout.combine(parts.clone(), largest, axes).to(parts.device)
    # Stacked, because a tensor of indices would have to be copied to the device.
    each = list(parts.unbind())
    total = layout.combine(torch.stack([each[i] for i in joined]), largest, axes)
    for i, part in zip(joined, total.to(parts.device).unbind(), strict=True):
        each[i] = part
    return torch.stack(each)


def roots(parts: list[float], order: float, unit: float) -> list[float]:
    return [(math.sqrt(part) if order == 2 else part) * unit for part in parts]


def _is_joined(share: Share, across_mappings: bool) -> bool:
    return across_mappings if share.split_by else bool(share.placement.ranks)


def _local(meter: Meter, gradients: Gradients, order: float, across_mappings: bool) -> Tensor:
    question = Question(order)
    readings = [meter.reading(backend, question, True) for backend in gradients.counted.backends]
    # Copies that another rank counts for the total, and whose norm no exchange will bring.
    aside = [
        not share.counted and (share.leads or not _is_joined(share, across_mappings))
        for share in gradients.shares or ()
    ]
    if any(aside):
        readings += [b.measure(question, False, True) for b in gradients.select(aside).backends]
    dtype = widest_dtype(meter.device)
    terms = [r.parts.to(meter.device).to(dtype) for r in readings if r.parts is not None]
    if not terms:
        return torch.zeros(len(gradients.found.grads), dtype=dtype, device=meter.device)
    return sum(terms[1:], terms[0])


def _check_alike(layout: Layout, names: list[str]) -> None:
    digest = zlib.crc32("\n".join(names).encode(errors="replace"))
    both = torch.tensor([digest, 2**32 - digest], dtype=torch.int64, device=CPU)
    if sum(layout.combine(both, True, layout.meshes + layout.mapped).tolist()) != 2**32:
        raise ValueError(
            "per-parameter norms need every rank to list the same parameters of a sharded_over= "
            "mapping, in the same order. If ranks hold different parameters, pass the group itself"
        )
