"""Partial gradients: each rank holds a term, and the gradient is their sum."""

from collections import defaultdict

import torch
from torch import Tensor

from gradclip._flow.axes import Ranks
from gradclip._flow.layout import Share

ELSEWHERE = "another rank refused its gradients, so none were clipped; see that rank's error"


def sum_partials(
    terms: dict[int, Tensor], shares: list[Share], parameters: list[Tensor], refused: bool
) -> tuple[dict[int, Tensor], bool]:
    """The sums, from one all-reduce for each set of axes; and whether any rank refused."""
    batches: dict[tuple[Ranks, ...], list[int]] = defaultdict(list)
    for i in terms:
        batches[tuple(axis.ranks for axis in shares[i].placement.partial)].append(i)
    sums = {}
    for members in batches.values():
        # The parameters' dtypes are the same on all ranks. The gradients' need not be.
        dtype = torch.float32
        for its_dtype in {parameters[i].dtype for i in members}:
            dtype = torch.promote_types(dtype, its_dtype)
        device = terms[members[0]].device
        sizes = [terms[i].numel() for i in members]
        # The last element counts refusals. A rank that refuses may be unable to read its terms.
        flat = torch.full((sum(sizes) + 1,), float(refused), dtype=dtype, device=device)
        pieces = flat.split_with_sizes([*sizes, 1])
        views = [piece.view(terms[i].shape) for i, piece in zip(members, pieces, strict=False)]
        if not refused:
            torch._foreach_copy_(views, [terms[i] for i in members])
        total = flat
        for axis in shares[members[0]].placement.partial:
            total = axis.all_reduce(total)
        if total is not flat:
            flat.copy_(total)
        refused = refused or (flat.is_cpu and bool(pieces[-1] != 0))
        for i, view in zip(members, views, strict=True):
            divisor = shares[i].placement.divisor
            sums[i] = (view if divisor == 1 else view.div_(divisor)).to(terms[i].dtype)
    return sums, refused


def spread_sum(term: Tensor, total: Tensor, share: Share) -> None:
    """Makes this rank's term such that the gradient, still Partial, equals `total`."""
    if share.placement.first_term:
        term.copy_(total)
    else:
        term.zero_()
