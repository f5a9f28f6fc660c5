"""Inside a call that communicates, copies must be equal, and pieces must not be.

Before the call's collective, each rank offers its tensors' norms under a key that it shares with
the ranks that should hold the same. The first to write sets the value, and the others compare theirs
with it. A rank that sees a difference refuses through the collective, so nothing is written anywhere.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._check import advice
from gradclip._check.store import Store
from gradclip._engine.gradients import Gradients
from gradclip._find.parameters import find
from gradclip._plan.groups import Ranks, ReduceGroup
from gradclip._plan.plan import Plan, plan_without_groups
from gradclip._plan.resolved import ResolvedSharding
from gradclip._plan.sharding import LOCAL

_NEGLIGIBLE = 1e-3  # Of a rank's norm. A gradient that should be zero is all rounding noise.

Place = tuple[tuple[int, ...], ...]  # For each cut of a tensor: its stride, and this rank's part.
Directions = dict[tuple[Ranks, int], set[float]]


class Offer(NamedTuple):
    rank: int
    counts: bool  # Its copies go into the norm, so none may be absent.
    whole: float  # The norm of all that it holds.
    copies: list[float]
    pieces: list[list[float]]  # The norm and the sum of each that the caller says is cut.


class Comparison:
    """Of one call's gradients.

    Args:
        names: Gives the parameters' names, for a refusal.
        directions: What each piece has looked like while it was equal on two ranks. It is updated.
    """

    def __init__(
        self,
        grads: list[Tensor | None],
        plan: Plan,
        tolerance: float,
        names: Callable[[], list[str]],
        directions: Directions,
    ) -> None:
        self._grads, self._plan, self._tolerance = grads, plan, tolerance
        self._names, self._directions = names, directions
        self._norm_of = functools.cache(lambda i: local_norm([grads[i]]))
        self._whole = local_norm(grads)
        self._kinds: dict[int, list[int]] = defaultdict(list)
        for i, sharding in enumerate(plan.shardings):
            self._kinds[id(sharding)].append(i)
        self.written: list[str] = []  # The keys that this rank was first to write.

    def difference(self, group: ReduceGroup, store: Store, key: str) -> RuntimeError | None:
        """`key` is the same on the group's ranks, and new in each call."""
        copies: dict[Place, list[int]] = defaultdict(list, {(): []})
        pieces: list[int] = []
        for members in self._kinds.values():
            sharding = self._plan.shardings[members[0]]
            if (place := _place_in(group, sharding, self._plan)) is not None:
                copies[place] += members
            if _is_cut_by_caller(group, sharding, self._plan):
                pieces += members
        for place, members in copies.items():
            its_key = f"{key}/{place}/{members[0]}" if place else key
            mine = self._offer(members, [] if place else pieces, bool(place), group)
            first = Offer(*store.first_written(its_key, mine))
            if first.rank == mine.rank:
                self.written.append(its_key)
            elif (error := self._unequal_copies(members, mine, first)) or (
                mine.pieces and (error := self._equal_pieces(pieces, mine, first, group))
            ):
                return error
        return None

    def _offer(
        self, copies: list[int], pieces: list[int], is_cut: bool, group: ReduceGroup
    ) -> Offer:
        rank = dist.get_rank()
        marks = [[self._norm_of(i), _sum(self._grads[i])] for i in pieces]
        counts = is_cut or rank == group.ranks[0]
        return Offer(rank, counts, self._whole, [self._norm_of(i) for i in copies], marks)

    def _unequal_copies(self, members: list[int], mine: Offer, first: Offer) -> RuntimeError | None:
        if not math.isfinite(mine.whole + first.whole):
            return None  # The step is skipped on all ranks.
        floor = _NEGLIGIBLE * max(mine.whole, first.whole)
        is_close = functools.partial(math.isclose, rel_tol=self._tolerance, abs_tol=floor)
        for part, whole in ((mine, first), (first, mine)):
            present = [norm for norm in part.copies if norm > floor]
            has_all = len(present) >= sum(norm > 2 * floor for norm in whole.copies)
            if _are_among(present, whole.copies, is_close) and (has_all or not part.counts):
                return None
        differing = []
        if len(mine.copies) == len(first.copies):
            names, triples = self._names(), zip(members, mine.copies, first.copies, strict=True)
            differing = [names[i] for i, a, b in triples if not is_close(a, b)]
        return advice.different_copies((mine.rank, first.rank), differing)

    def _equal_pieces(
        self, pieces: list[int], mine: Offer, first: Offer, group: ReduceGroup
    ) -> RuntimeError | None:
        """Made-up gradients may be equal by design. Real ones change direction in every step."""
        if len(mine.pieces) != len(first.pieces):
            return None
        for i, marks, theirs in zip(pieces, mine.pieces, first.pieces, strict=True):
            if marks != theirs:
                self._directions.pop((group.ranks, i), None)
            elif 0 < marks[0] < math.inf:
                seen = self._directions.setdefault((group.ranks, i), set())
                seen.add(local_norm([self._grads[i]], math.inf) / marks[0])
                if max(seen) > (1 + self._tolerance) * min(seen):
                    return advice.equal_pieces((first.rank, mine.rank), self._names()[i])
        return None


def _shared(group: ReduceGroup, other: ReduceGroup) -> int:
    return len(set(group.ranks).intersection(other.ranks))


def _place_in(group: ReduceGroup, sharding: ResolvedSharding, plan: Plan) -> Place | None:
    """The group's ranks that have the same place hold copies. None if no other rank does."""
    cuts = [*sharding.mesh_shards, *sharding.sharded_over, *sharding.partial]
    if any(group.ranks == each.ranks for each in sharding.replicated_over):
        return None if cuts else ()  # Two stages may each cut a tied weight in their own way.
    inside = [each for each in (*cuts, *plan.stages) if _shared(group, each) > 1]
    if sharding.outside or math.prod(_shared(group, each) for each in inside) >= len(group.ranks):
        return None
    rank = dist.get_rank()
    return tuple((each.ranks[1] - each.ranks[0], each.ranks.index(rank)) for each in inside)


def _is_cut_by_caller(group: ReduceGroup, sharding: ResolvedSharding, plan: Plan) -> bool:
    is_named = any(group.ranks == each.ranks for each in (*sharding.sharded_over, *plan.stages))
    return is_named and all(_shared(group, each) == 1 for each in sharding.replicated_over)


def _are_among(norms: list[float], others: Sequence[float], is_close: Any) -> bool:
    """Whether each has a partner of its own. Ranks may list their parameters in any order."""
    remaining = iter(sorted(others))
    return all(any(is_close(norm, other) for other in remaining) for norm in sorted(norms))


def _sum(grad: Tensor | None) -> float:
    """It tells a tensor from its negative, which one class's row of a pair may be."""
    return 0.0 if grad is None or grad.layout != torch.strided else float(grad.detach().sum().real)


def local_norm(grads: list[Tensor | None], order: float = 2.0) -> float:
    present = [grad for grad in grads if grad is not None]
    found = find(present, None)
    plan = plan_without_groups(present, found, LOCAL, ())
    gradients = Gradients(found, plan, frozenset((order,)), writable=False)
    torch.get_num_threads()  # On a new thread, this sizes its OpenMP team.
    return float(_native.clip_by_norm(gradients.native, order, math.inf, 0, False, False)[0])
