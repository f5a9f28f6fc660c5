"""Partial gradients: each rank holds a term, and the gradient is their sum."""

import weakref
from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip import _native
from gradclip._layout.plan import Plan
from gradclip._layout.resolved import ResolvedSharding
from gradclip._torch.groups import Ranks
from gradclip._torch.tensors import local_tensor

_ANNOUNCEMENTS = 3
_announced: "weakref.WeakKeyDictionary[Any, Counter[Any]]" = weakref.WeakKeyDictionary()


def partial_terms(
    local: list[Any], parameters: list[Tensor], shardings: dict[int, ResolvedSharding]
) -> dict[int, Tensor]:
    """A rank that has not used a parameter adds zeros, since the others may have."""
    terms = {}
    for i in shardings:
        if local[i] is not None:
            terms[i] = local[i]
        elif parameters[i].requires_grad:
            terms[i] = torch.zeros_like(local_tensor(parameters[i]))
    return terms


def announce_partials(terms: dict[int, Tensor], plan: Plan) -> None:
    """A rank without a gradient cannot know that it would be Partial, and would not join the sum.

    Whether this communicates follows from earlier calls over these groups, which all ranks made.
    """
    count = sum(len(plan.partial[i].partial) > len(plan.partial[i].averaged_over) for i in terms)
    calls = _announced.setdefault(plan.groups[0].group(), Counter())
    key = count, frozenset(group.ranks for group in plan.groups)
    if not count or calls[key] >= _ANNOUNCEMENTS or not plan.groups[0].can_be_read():
        return
    if not _native.agree_on_partials(plan.native, count):
        raise RuntimeError(
            f"this rank has {count} Partial gradients, and another has not, so they cannot be "
            "summed and none were clipped. Give a parameter that a rank has not used a Partial "
            "gradient of zeros there"
        )
    calls[key] += 1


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
    terms: dict[int, Tensor],
    sums: dict[int, Tensor],
    shardings: dict[int, ResolvedSharding],
    absent: list[int],
) -> None:
    """Makes each term the whole sum or zero. The gradient, still Partial, keeps its value."""
    if any(shardings[i].first_term and sums[i].any() for i in absent):
        raise RuntimeError(
            "other ranks have a gradient that this one lacks, so it has no place for their clamped "
            "average. Give each parameter a gradient, of zeros if need be, or clip by norm"
        )
    for i, term in terms.items():
        term.copy_(sums[i]) if shardings[i].first_term else term.zero_()
