"""Sums Partial gradients, of which each rank holds one term."""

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

# The ranks compare their numbers of Partial gradients in this many calls.
_ANNOUNCEMENTS = 3
_announced: "weakref.WeakKeyDictionary[Any, Counter[Any]]" = weakref.WeakKeyDictionary()


def partial_terms(
    local: list[Tensor | None], parameters: list[Tensor], shardings: dict[int, ResolvedSharding]
) -> dict[int, Tensor]:
    """Returns this rank's terms. An unused parameter gets zeros, as others may have used it."""
    terms = {}
    for i in shardings:
        if (grad := local[i]) is not None:
            terms[i] = grad
        elif parameters[i].requires_grad:
            terms[i] = torch.zeros_like(local_tensor(parameters[i]))
    return terms


def announce_partials(terms: dict[int, Tensor], plan: Plan) -> None:
    """Checks, in the first calls, that all ranks are about to sum equally many gradients.

    A rank without a gradient cannot know that it would be Partial, and would not join the sum.
    Whether this communicates follows from earlier calls over these groups, which all ranks made.
    """
    count = sum(len(plan.partial[i].partial) > len(plan.partial[i].averaged_over) for i in terms)
    calls = _announced.setdefault(plan.groups[0].group(), Counter())
    key = count, frozenset(group.ranks for group in plan.groups)
    if not count or calls[key] >= _ANNOUNCEMENTS or not plan.groups[0].can_be_read():
        return
    if not _native.agree_on_partials(plan.native, count):
        raise RuntimeError(
            f"This rank has {count} Partial gradients, and another rank has a different number. "
            "They cannot be summed, so nothing was clipped. If a rank has not used a parameter, "
            "give it a Partial gradient of zeros there."
        )
    calls[key] += 1


@torch.no_grad()
def sum_partials(
    terms: dict[int, Tensor],
    shardings: dict[int, ResolvedSharding],
    parameters: list[Tensor],
    *,
    is_refused: bool,
) -> tuple[dict[int, Tensor], bool]:
    """Returns the sums, and whether any rank has refused. It all-reduces in batches."""
    batches: dict[tuple[Ranks, ...], list[int]] = defaultdict(list)
    for i in terms:
        batches[tuple(group.ranks for group in shardings[i].partial)].append(i)
    sums = {}
    for members in batches.values():
        # The parameters' dtypes are the same on all ranks. The gradients' need not be.
        dtype = torch.float32
        for parameter_dtype in {parameters[i].dtype for i in members}:
            dtype = torch.promote_types(dtype, parameter_dtype)
        device = terms[members[0]].device
        sizes = [terms[i].numel() for i in members]
        # The last element counts refusals. A rank that refuses may be unable to read its terms.
        flat = torch.full((sum(sizes) + 1,), float(is_refused), dtype=dtype, device=device)
        chunks = flat.split_with_sizes([*sizes, 1])
        views = [chunk.view(terms[i].shape) for i, chunk in zip(members, chunks, strict=False)]
        if not is_refused:
            torch._foreach_copy_(views, [terms[i] for i in members])
        for group in shardings[members[0]].partial:
            group.all_reduce(flat)
        if flat.is_cpu and not isinstance(flat, FakeTensor):
            is_refused = is_refused or bool(chunks[-1] != 0)
        for i, view in zip(members, views, strict=True):
            if shardings[i].divisor != 1:
                view.div_(shardings[i].divisor)
            sums[i] = view.to(terms[i].dtype)
    return sums, is_refused


@torch.no_grad()
def spread_sums(
    terms: dict[int, Tensor],
    sums: dict[int, Tensor],
    shardings: dict[int, ResolvedSharding],
    absent: list[int],
) -> None:
    """Makes one rank's term the whole sum, and the others zero, which keeps their sum."""
    if any(shardings[i].is_first_term and sums[i].any() for i in absent):
        raise RuntimeError(
            "Other ranks have a gradient that this one lacks, so this rank has no tensor for their "
            "clamped average. Give each parameter a gradient, of zeros if need be, or clip by norm."
        )
    for i, term in terms.items():
        if shardings[i].is_first_term:
            term.copy_(sums[i])
        else:
            term.zero_()
