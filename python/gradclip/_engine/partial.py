"""Partial gradients: each rank holds a term, and the gradient is their sum."""

from collections import defaultdict

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip._plan.groups import Ranks
from gradclip._plan.resolved import ResolvedSharding


@torch.no_grad()
def sum_partials(
    terms: dict[int, Tensor],
    shardings: dict[int, ResolvedSharding],
    parameters: list[Tensor],
    refused: bool,
) -> tuple[dict[int, Tensor], bool]:
    """The sums, from one all-reduce for each set of groups; and whether any rank refused."""
    batches: dict[tuple[Ranks, ...], list[int]] = defaultdict(list)
    for i in terms:
        batches[tuple(group.ranks for group in shardings[i].partial)].append(i)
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
        for group in shardings[members[0]].partial:
            group.all_reduce(flat)
        if flat.is_cpu and not isinstance(flat, FakeTensor):
            refused = refused or bool(pieces[-1] != 0)
        for i, view in zip(members, views, strict=True):
            divisor = shardings[i].divisor
            sums[i] = (view if divisor == 1 else view.div_(divisor)).to(terms[i].dtype)
    return sums, refused


@torch.no_grad()
def spread_sums(
    terms: dict[int, Tensor], sums: dict[int, Tensor], shardings: dict[int, ResolvedSharding]
) -> None:
    """Makes each term the whole sum or zero. The gradient, still Partial, keeps its value."""
    for i, term in terms.items():
        term.copy_(sums[i]) if shardings[i].first_term else term.zero_()
